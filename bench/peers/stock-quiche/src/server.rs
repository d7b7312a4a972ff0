//! Serves 1,000 bytes at `/` and 100 MB at `/big` from memory, on one thread, with GSO and batched receive.

use std::collections::{BTreeSet, HashMap};
use std::io::IoSliceMut;
use std::net::{SocketAddr, UdpSocket};
use std::time::Instant;

use anyhow::Result;
use quiche::h3::{self, Header, NameValue};
use quiche::{ConnectionId, RecvInfo};
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};

use crate::common::{self, DATAGRAM};

const BATCH: usize = 16;
const SEGMENTS: usize = 44;

type Id = ConnectionId<'static>;
type Files = HashMap<Vec<u8>, &'static [u8]>;

/// A stream, and the head and the body that it still lacks.
type Response = (u64, Option<[Header; 2]>, &'static [u8]);

struct Client {
    quic: Box<quiche::Connection>,
    http: Option<h3::Connection>,
    first_id: Id,
    unsent: Vec<Response>,
    timer: Option<Instant>,
}

struct Server {
    config: quiche::Config,
    address: SocketAddr,
    clients: HashMap<Id, Client>,
    first_ids: HashMap<Id, Id>,
    timers: BTreeSet<(Instant, Vec<u8>)>,
}

pub(crate) fn run(address: SocketAddr, certificate: &str, key: &str) -> Result<()> {
    let big = &*vec![b'x'; 100_000_000].leak();
    let files = Files::from([(b"/".into(), &big[..1000]), (b"/big".into(), big)]);
    let mut config = common::config()?;
    config.load_cert_chain_from_pem_file(certificate)?;
    config.load_priv_key_from_pem_file(key)?;
    let socket = UdpSocket::bind(address)?;
    socket2::SockRef::from(&socket).set_recv_buffer_size(4 << 20)?;
    socket2::SockRef::from(&socket).set_send_buffer_size(4 << 20)?;
    let offload = UdpSocketState::new((&socket).into())?;
    let mut server = Server {
        config,
        address,
        clients: HashMap::new(),
        first_ids: HashMap::new(),
        timers: BTreeSet::new(),
    };

    let mut slots = vec![vec![0; 1 << 16]; BATCH];
    let mut batch = vec![0; DATAGRAM * SEGMENTS.min(offload.max_gso_segments())];
    let (mut metadata, mut touched) = ([RecvMeta::default(); BATCH], Vec::new());
    loop {
        if common::is_readable(&socket, server.timers.first().map(|timer| timer.0))? {
            let mut buffers: Vec<_> = slots.iter_mut().map(|slot| IoSliceMut::new(slot)).collect();
            let count = offload.recv((&socket).into(), &mut buffers, &mut metadata).unwrap_or(0);
            for (buffer, meta) in buffers.iter_mut().zip(&metadata).take(count) {
                let datagrams = buffer[..meta.len].chunks_mut(meta.stride.max(1));
                touched
                    .extend(datagrams.filter_map(|datagram| server.receive(datagram, meta.addr)));
            }
        }
        while server.timers.first().is_some_and(|timer| timer.0 <= Instant::now()) {
            touched.extend(server.timers.pop_first().map(|timer| Id::from_vec(timer.1)));
        }
        touched.dedup();
        for id in touched.drain(..) {
            let Some(client) = server.clients.get_mut(&id) else { continue };
            client.quic.on_timeout();
            client.answer(&files);
            while let Some((destination, length, size)) = client.fill(&mut batch) {
                let segment_size = (length > size).then_some(size);
                let transmit = Transmit {
                    destination,
                    ecn: None,
                    contents: &batch[..length],
                    segment_size,
                    src_ip: None,
                };
                // As good as a loss.
                let _ = offload.try_send((&socket).into(), &transmit);
            }
            server.reschedule(&id);
        }
    }
}

impl Server {
    fn receive(&mut self, datagram: &mut [u8], from: SocketAddr) -> Option<Id> {
        let header = quiche::Header::from_slice(datagram, 8).ok()?;
        let named = header.dcid.into_owned();
        let mut id = self.first_ids.get(&named).unwrap_or(&named).clone();
        if header.ty == quiche::Type::Initial && !self.clients.contains_key(&id) {
            id = common::new_id().ok()?;
            let quic =
                Box::new(quiche::accept(&id, None, self.address, from, &mut self.config).ok()?);
            self.first_ids.insert(named.clone(), id.clone());
            let client =
                Client { quic, http: None, first_id: named, unsent: Vec::new(), timer: None };
            self.clients.insert(id.clone(), client);
        }
        // A failure closes the connection.
        let _ = self.clients.get_mut(&id)?.quic.recv(datagram, RecvInfo { from, to: self.address });
        Some(id)
    }

    fn reschedule(&mut self, id: &Id) {
        let Some(client) = self.clients.get_mut(id) else { return };
        if let Some(old) = std::mem::replace(&mut client.timer, client.quic.timeout_instant()) {
            self.timers.remove(&(old, id.to_vec()));
        }
        self.timers.extend(client.timer.map(|timer| (timer, id.to_vec())));
        if client.quic.is_closed() {
            self.first_ids.remove(&client.first_id);
            self.clients.remove(id);
        }
    }
}

impl Client {
    fn answer(&mut self, files: &Files) -> Option<()> {
        let quic = &mut *self.quic;
        if self.http.is_none() && (quic.is_in_early_data() || quic.is_established()) {
            self.http = h3::Connection::with_transport(quic, &h3::Config::new().ok()?).ok();
        }
        let http = self.http.as_mut()?;
        while let Ok((stream, event)) = http.poll(quic) {
            let h3::Event::Headers { list, .. } = event else { continue };
            let path = list.iter().find(|header| header.name() == b":path");
            let body = path.and_then(|path| files.get(path.value())).copied();
            let head = [
                Header::new(b":status", if body.is_some() { b"200" } else { b"404" }),
                Header::new(
                    b"content-length",
                    body.unwrap_or_default().len().to_string().as_bytes(),
                ),
            ];
            self.unsent.push((stream, Some(head), body.unwrap_or_default()));
        }
        self.unsent.retain_mut(|(stream, head, body)| {
            let sent =
                head.iter().try_for_each(|head| http.send_response(quic, *stream, head, false));
            let sent = sent.and_then(|()| {
                *head = None;
                http.send_body(quic, *stream, body, true)
            });
            *body = &body[*sent.as_ref().unwrap_or(&0)..];
            sent.map_or_else(
                |error| matches!(error, h3::Error::Done | h3::Error::StreamBlocked),
                |_| !body.is_empty(),
            )
        });
        Some(())
    }

    /// Where a batch goes, its length and the size of its datagrams.
    fn fill(&mut self, batch: &mut [u8]) -> Option<(SocketAddr, usize, usize)> {
        let size = self.quic.max_send_udp_payload_size();
        let (mut length, mut to) = (0, None);
        while length % size == 0
            && let Some(space) = batch.get_mut(length..length + size)
            && let Ok((written, route)) = self.quic.send(space)
        {
            (length, to) = (length + written, Some(route.to));
        }
        Some((to?, length, size))
    }
}
