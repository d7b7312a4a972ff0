//! Our changes to DTLS 1.3, mostly under seeded random input: the cookie, epoch 1 and partial ACKs.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::task::Poll;

use boring::ssl::{SslContext, SslMethod, SslStream};
use fastrand::Rng;
use foreign_types::ForeignTypeRef;

use crate::harness::*;
use crate::store::Store;

const COOKIE_KEY: [u8; 32] = [5; 32];
/// A cookie over SHA-256. It ends the HelloRetryRequest.
const COOKIE_SIZE: usize = 15 + 32 + 16;

#[derive(Default)]
struct Datagrams {
    incoming: VecDeque<Vec<u8>>,
    outgoing: Vec<Vec<u8>>,
}

impl Read for Datagrams {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.incoming.pop_front().ok_or(io::ErrorKind::WouldBlock)?.as_slice().read(buffer)
    }
}

impl Write for Datagrams {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outgoing.push(bytes.to_vec());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn context() -> SslContext {
    context_with(&Store::new(1))
}

fn context_with(store: &Store) -> SslContext {
    context_for(SslMethod::dtls(), |context| {
        let version = boring_sys::DTLS1_3_VERSION as u16;
        unsafe {
            boring_sys::SSL_CTX_set_max_proto_version(context.as_ptr(), version);
            boring_sys::SSL_CTX_set_min_proto_version(context.as_ptr(), version);
        }
        context.set_store_hook(store.clone()).unwrap();
        context.set_hqrt(&Settings::default()).unwrap();
    })
}

struct End {
    stream: SslStream<Datagrams>,
    read: Vec<Vec<u8>>,
}

impl End {
    fn new(context: &SslContext, fragment_size: u32) -> Self {
        let mut ssl = recorded(context);
        ssl.set_fragment_size(fragment_size).unwrap();
        Self { stream: SslStream::new(ssl, Datagrams::default()).unwrap(), read: Vec::new() }
    }

    fn client(context: &SslContext) -> Self {
        let mut client = Self::new(context, 4096);
        client.stream.ssl_mut().set_client();
        client
    }

    fn server(context: &SslContext, mode: CookieMode, key: &[u8; 32]) -> Self {
        let mut server = Self::new(context, 400);
        server.stream.ssl_mut().set_cookie_mode(mode, key).unwrap();
        server
    }

    fn answer(&mut self, datagrams: impl IntoIterator<Item = Vec<u8>>) -> Vec<Vec<u8>> {
        self.stream.get_mut().incoming.extend(datagrams);
        let mut buffer = [0; 64];
        loop {
            match self.stream.ssl_read(&mut buffer) {
                Ok(len) => self.read.push(buffer[..len].to_vec()),
                Err(_) if self.stream.ssl_mut().resume_after_refusal() => (),
                Err(_) => break,
            }
        }
        std::mem::take(&mut self.stream.get_mut().outgoing)
    }
}

/// A client that has been given a cookie, its second hello, and where the cookie is in that.
fn second_hello(context: &SslContext) -> (End, Vec<u8>, usize) {
    let mut client = End::client(context);
    let request = End::server(context, CookieMode::Always, &COOKIE_KEY).answer(client.answer([]));
    let cookie = request[0][request[0].len() - COOKIE_SIZE..].to_vec();
    let hello = client.answer(request).remove(0);
    let at = hello.windows(COOKIE_SIZE).position(|bytes| bytes == cookie).unwrap();
    (client, hello, at)
}

fn ticket(context: &SslContext) -> Vec<u8> {
    let (mut client, hello, _) = second_hello(context);
    let mut server = End::server(context, CookieMode::Expected, &COOKIE_KEY);
    let finished = client.answer(server.answer([hello]));
    client.answer(server.answer(finished));
    record_of(client.stream.ssl()).tickets[0].to_der().unwrap()
}

/// A client that comes back with the store's first ticket, and its hello and early data.
fn returning(context: &SslContext) -> (End, Vec<Vec<u8>>) {
    let mut client = End::client(context);
    client.stream.ssl_mut().offer_ticket(&ticket(context)).unwrap();
    client.stream.ssl_write(b"early").unwrap();
    let flight = client.answer([]);
    (client, flight)
}

/// Brings the cookie of `request` back to a new connection, and returns that once it is complete.
#[track_caller]
fn after_cookie(context: &SslContext, client: &mut End, request: Vec<Vec<u8>>) -> Status {
    let mut server = End::server(context, CookieMode::Expected, &COOKIE_KEY);
    let mut flight = request;
    for _ in 0..3 {
        flight = server.answer(client.answer(flight));
    }
    assert!(client.stream.ssl().is_init_finished() && server.stream.ssl().is_init_finished());
    assert!(server.read.is_empty());
    server.stream.ssl().hqrt_status()
}

#[test]
fn h16_a_hello_that_must_get_a_cookie_leaves_its_ticket_for_the_second() {
    let store = Store::new(1);
    let context = context_with(&store);
    let (mut client, flight) = returning(&context);
    let ask = || End::server(&context, CookieMode::Always, &COOKIE_KEY).answer(flight.clone());
    // The first answer is lost.
    let [_, request] = [ask(), ask()];
    assert_eq!(store.state().takes, 0);

    let status = after_cookie(&context, &mut client, request);
    assert_eq!((status.mode, status.ticket_origin), REKEYED);
    assert_eq!(status.early_data_reason, Some(EarlyDataReason::HelloRetryRequest));
    assert!(!store.holds(0));
}

#[test]
fn h16_a_hello_that_needs_no_cookie_spends_its_ticket_and_its_copy_gets_a_cookie() {
    let store = Store::new(1);
    let context = context_with(&store);
    let (mut client, flight) = returning(&context);
    let new_server = || End::server(&context, CookieMode::UnlessResumed, &COOKIE_KEY);
    let (mut server, mut twin) = (new_server(), new_server());
    server.answer(flight.clone());
    assert_eq!(server.stream.ssl().hqrt_status().mode, Some(Mode::Inherit));
    assert!(server.read == [b"early"] && !store.holds(0));

    let request = twin.answer(flight);
    assert!(twin.stream.ssl().sent_cookie() && twin.read.is_empty());
    let status = after_cookie(&context, &mut client, request);
    assert_eq!((status.mode, status.ticket_origin), FULL);
    assert_eq!(status.early_data_reason, Some(EarlyDataReason::Replay));
}

#[test]
fn h16_a_store_that_has_refused_is_not_asked_again_after_the_cookie() {
    let store = Store::new(1);
    let context = context_with(&store);
    let (mut client, flight) = returning(&context);
    store.state().answer = Some(Poll::Ready(Verdict::Unavailable));
    let request = End::server(&context, CookieMode::UnlessResumed, &COOKIE_KEY).answer(flight);
    let status = after_cookie(&context, &mut client, request);
    assert_eq!((status.mode, status.ticket_origin), FULL);
    assert_eq!(status.early_data_reason, Some(EarlyDataReason::StoreUnavailable));
    assert_eq!(store.state().takes, 1);
}

#[test]
fn h16_a_hello_that_spends_its_ticket_but_needs_another_share_gets_a_full_handshake() {
    let context = context();
    let (mut client, flight) = returning(&context);
    let mut server = End::server(&context, CookieMode::UnlessResumed, &COOKIE_KEY);
    let mut settings = Settings::default();
    settings.compact_hops = 0;
    server.stream.ssl_mut().set_hqrt(&settings).unwrap();
    let status = after_cookie(&context, &mut client, server.answer(flight));
    assert_eq!((status.mode, status.ticket_origin), FULL);
    assert_eq!(status.early_data_reason, Some(EarlyDataReason::HelloRetryRequest), "no replay");
}

#[test]
fn h3_a_server_sends_no_more_tickets_than_a_flight_holds() {
    let context = context();
    for (wanted, sent) in [(7, 7), (8, 7), (16, 7)] {
        let (mut client, hello, _) = second_hello(&context);
        let mut server = End::server(&context, CookieMode::Expected, &COOKIE_KEY);
        let mut settings = Settings::default();
        settings.full_handshake_tickets = wanted;
        server.stream.ssl_mut().set_hqrt(&settings).unwrap();
        let finished = client.answer(server.answer([hello]));
        client.answer(server.answer(finished));
        assert_eq!(record_of(client.stream.ssl()).tickets.len(), sent);
    }
}

#[test]
fn a_cookie_counts_only_if_it_is_whole_under_our_key_and_fresh() {
    let (context, mut rng) = (context(), Rng::with_seed(1));
    let (_, hello, at) = second_hello(&context);
    let passes = |hello: &[u8], key| {
        let mut server = End::server(&context, CookieMode::Expected, key);
        server.answer([hello.to_vec()]);
        server.stream.ssl().read_epoch() == 2
    };
    // From the extension's own type on.
    for at in at - 6..at + COOKIE_SIZE {
        let mut damaged = hello.clone();
        damaged[at] ^= rng.u8(1..);
        assert!(!passes(&damaged, &COOKIE_KEY), "byte {at}");
    }
    assert!(!passes(&hello, &[6; 32]));
    for (step, fresh) in [(-1, false), (1, true), (60, true), (1, false)] {
        advance(step);
        assert_eq!(passes(&hello, &COOKIE_KEY), fresh);
    }
}

#[test]
fn early_records_are_read_once_in_any_order_and_for_five_seconds_after_finished() {
    let (context, mut rng) = (context(), Rng::with_seed(2));
    for _ in 0..100 {
        let mut client = End::client(&context);
        client.stream.ssl_mut().offer_ticket(&ticket(&context)).unwrap();
        for number in 0..6 {
            client.stream.ssl_write(&[number]).unwrap();
        }
        let mut early = client.answer([]);
        let mut server = End::server(&context, CookieMode::UnlessResumed, &COOKIE_KEY);
        let mut finished = Some(client.answer(server.answer([early.remove(0)])));

        let (mut expected, mut age) = (Vec::new(), 0);
        for _ in 0..16 {
            let number = rng.u8(..6);
            let mut record = early[usize::from(number)].clone();
            match rng.u8(..8) {
                0 => record = finished.take().unwrap_or_default().concat(),
                1 | 2 => {
                    let at = rng.usize(1..record.len());
                    record[at] ^= rng.u8(1..);
                }
                3 if finished.is_none() => {
                    let seconds = rng.i64(1..7);
                    advance(seconds);
                    age += seconds;
                    continue;
                }
                _ if age > 5 || expected.contains(&vec![number]) => (),
                _ => expected.push(vec![number]),
            }
            server.answer(Some(record).filter(|record| !record.is_empty()));
        }
        assert_eq!(server.read, expected);
        assert_eq!(server.stream.ssl().is_init_finished(), finished.is_none());
    }
}

#[test]
fn a_client_with_early_data_follows_the_server_to_a_suite_with_another_hash() {
    let context = context();
    for asks_for_cookie in [false, true] {
        let new_server = |mode: Option<CookieMode>| {
            let mut server = End::new(&context, 400);
            let ssl = server.stream.ssl_mut();
            unsafe {
                boring_sys::SSL_set_accept_state(ssl.as_ptr());
                boring_sys::SSL_set1_tls13_ciphers(ssl.as_ptr(), &0x1302, std::ptr::null(), 1);
            }
            mode.into_iter().for_each(|mode| ssl.set_cookie_mode(mode, &COOKIE_KEY).unwrap());
            server
        };
        let mut client = End::client(&context);
        client.stream.ssl_mut().offer_ticket(&ticket(&context)).unwrap();
        client.stream.ssl_write(b"early").unwrap();
        let mut flight = client.answer([]);
        if asks_for_cookie {
            flight = client.answer(new_server(Some(CookieMode::Always)).answer(flight));
        }
        let mut server = new_server(asks_for_cookie.then_some(CookieMode::Expected));
        for _ in 0..3 {
            flight = client.answer(server.answer(flight));
        }
        assert!(client.stream.ssl().is_init_finished() && server.stream.ssl().is_init_finished());
        assert_eq!(client.stream.ssl().current_cipher().unwrap().protocol_id(), 0x1302);
        assert!(server.read.is_empty());
    }
}

#[test]
fn an_ack_brings_the_rest_of_a_flight_only_if_it_covers_something_new() {
    let (context, mut rng) = (context(), Rng::with_seed(3));
    let (_, hello, _) = second_hello(&context);
    let mut retransmissions = 0;
    for _ in 0..50 {
        let mut server = End::server(&context, CookieMode::Expected, &COOKIE_KEY);
        let flight = server.answer([hello.clone()]);
        // ServerHello takes several plaintext records, so their ACKs need no key.
        let plaintext = flight.iter().filter(|datagram| datagram[0] == 22);
        let mut unacknowledged: Vec<u8> = plaintext.map(|datagram| datagram[10]).collect();
        let sent = unacknowledged.clone();
        for sequence in 10..20 {
            let number = if rng.bool() { *rng.choice(&sent).unwrap() } else { rng.u8(200..) };
            let header = [26, 0xfe, 0xfd, 0, 0, 0, 0, 0, 0, 0, sequence, 0, 18];
            let ack = [&header[..], &[0, 16], &[0; 15], &[number]].concat();
            let is_new = unacknowledged.contains(&number);
            unacknowledged.retain(|other| *other != number);
            assert_eq!(!server.answer([ack]).is_empty(), is_new);
            retransmissions += usize::from(is_new);
        }
    }
    assert!(retransmissions > 0);
}
