//! A record's data as a zone file has it. hickory prints text unescaped, and reads DNSSEC's types
//! only with a cryptography library of its own.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::{Duration, UNIX_EPOCH};

use data_encoding::{BASE32HEX_NOPAD, BASE64, HEXUPPER};
use hickory_proto::rr::Name;
use hickory_proto::serialize::binary::{BinDecodable, BinDecoder};

use self::Field::*;
use crate::dns::message::{Message, Record, pairs};
use crate::dns::names;

const SERVICE_KEYS: [&str; 8] =
    ["mandatory", "alpn", "no-default-alpn", "port", "ipv4hint", "ech", "ipv6hint", "dohpath"];

#[derive(Clone, Copy)]
enum Field {
    U8,
    U16,
    U32,
    Ipv4,
    Ipv6,
    Domain,
    Type,
    Time,
    // These follow their length.
    Text,
    Tag,
    Salt,
    Hash,
    // These take the rest.
    Texts,
    LongText,
    Hex,
    Base64,
    Types,
    Parameters,
}

fn layout(kind: &str) -> Option<&'static [Field]> {
    Some(match kind {
        "A" => &[Ipv4],
        "AAAA" => &[Ipv6],
        "NS" | "CNAME" | "PTR" | "DNAME" => &[Domain],
        "SOA" => &[Domain, Domain, U32, U32, U32, U32, U32],
        "MX" | "AFSDB" => &[U16, Domain],
        "RP" => &[Domain, Domain],
        "TXT" | "SPF" | "HINFO" => &[Texts],
        "SRV" => &[U16, U16, U16, Domain],
        "NAPTR" => &[U16, U16, Text, Text, Text, Domain],
        "CAA" => &[U8, Tag, LongText],
        "URI" => &[U16, U16, LongText],
        "SVCB" | "HTTPS" => &[U16, Domain, Parameters],
        "SSHFP" => &[U8, U8, Hex],
        "TLSA" | "SMIMEA" => &[U8, U8, U8, Hex],
        "OPENPGPKEY" => &[Base64],
        "DS" | "CDS" => &[U16, U8, U8, Hex],
        "DNSKEY" | "CDNSKEY" | "KEY" => &[U16, U8, U8, Base64],
        "RRSIG" | "SIG" => &[Type, U8, U8, U32, Time, Time, U16, Domain, Base64],
        "NSEC" => &[Domain, Types],
        "NSEC3" => &[U8, U8, U16, Salt, Hash, Types],
        "NSEC3PARAM" => &[U8, U8, U16, Salt],
        "CSYNC" => &[U32, U16, Types],
        "ZONEMD" => &[U32, U8, U8, Hex],
        _ => return None,
    })
}

pub(super) fn owner(message: &Message, record: &Record) -> String {
    let mut decoder = BinDecoder::new(message.bytes()).clone(record.start as u16);
    read(Domain, &mut decoder).unwrap_or_else(|| "<malformed>".into())
}

/// Data of an unknown type, or that does not fit its type, is in the form of RFC 3597 §5.
pub(super) fn text(message: &Message, record: &Record) -> String {
    let known = || {
        let up_to_end = BinDecoder::new(&message.bytes()[..record.data.end]);
        let mut decoder = up_to_end.clone(record.data.start as u16);
        let fields = layout(&names::record_type(record.kind))?.iter();
        let words: Vec<_> =
            fields.map(|field| read(*field, &mut decoder)).collect::<Option<_>>()?;
        decoder.is_empty().then(|| words.join(" "))
    };
    let data = &message.bytes()[record.data.clone()];
    let text = known().unwrap_or_else(|| format!("\\# {} {}", data.len(), HEXUPPER.encode(data)));
    text.trim_end().into()
}

fn read(field: Field, decoder: &mut BinDecoder<'_>) -> Option<String> {
    Some(match field {
        U8 => u8::from_be_bytes(array(decoder)?).to_string(),
        U16 => u16::from_be_bytes(array(decoder)?).to_string(),
        U32 => u32::from_be_bytes(array(decoder)?).to_string(),
        Ipv4 => Ipv4Addr::from(array::<4>(decoder)?).to_string(),
        Ipv6 => Ipv6Addr::from(array::<16>(decoder)?).to_string(),
        Domain => names::name(&Name::read(decoder).ok()?),
        Type => names::record_type(u16::from_be_bytes(array(decoder)?).into()),
        Time => {
            let time = UNIX_EPOCH + Duration::from_secs(u32::from_be_bytes(array(decoder)?).into());
            humantime::format_rfc3339_seconds(time).to_string().replace(['-', ':', 'T', 'Z'], "")
        }
        Text => quoted(counted(decoder)?),
        Tag => names::escaped(counted(decoder)?, b" \",;"),
        Salt => match counted(decoder)? {
            [] => "-".into(),
            salt => HEXUPPER.encode(salt),
        },
        Hash => BASE32HEX_NOPAD.encode(counted(decoder)?),
        Texts => repeated(Text, decoder, " ")?,
        LongText => quoted(rest(decoder)?),
        Hex => HEXUPPER.encode(rest(decoder)?),
        Base64 => BASE64.encode(rest(decoder)?),
        Types => types(decoder)?,
        Parameters => {
            let all = rest(decoder)?;
            let length: usize = pairs(all).map(|(_, value)| 4 + value.len()).sum();
            let words: Option<Vec<_>> = pairs(all).map(parameter).collect();
            words.filter(|_| length == all.len())?.join(" ")
        }
    })
}

fn repeated(field: Field, decoder: &mut BinDecoder<'_>, separator: &str) -> Option<String> {
    let mut words = vec![read(field, decoder)?];
    while !decoder.is_empty() {
        words.push(read(field, decoder)?);
    }
    Some(words.join(separator))
}

/// RFC 4034 §4.1.2.
fn types(decoder: &mut BinDecoder<'_>) -> Option<String> {
    let mut words = Vec::new();
    while let Some([window]) = array(decoder) {
        let bitmap = counted(decoder).filter(|bitmap| bitmap.len() <= 32)?;
        let is_set = |bit: &usize| bitmap[bit / 8] & (0x80 >> (bit % 8)) != 0;
        let numbers = (0..8 * bitmap.len()).filter(is_set);
        let numbers = numbers.map(|bit| u16::from_be_bytes([window, bit as u8]));
        words.extend(numbers.map(|number| names::record_type(number.into())));
    }
    Some(words.join(" "))
}

/// RFC 9460 §7.
fn parameter((key, value): (u16, &[u8])) -> Option<String> {
    let word = |key: u16| match SERVICE_KEYS.get(usize::from(key)) {
        Some(word) => word.to_string(),
        None => format!("key{key}"),
    };
    let decoder = &mut BinDecoder::new(value);
    let text = match word(key).as_str() {
        _ if value.is_empty() => return Some(word(key)),
        "mandatory" => {
            let (keys, []) = value.as_chunks() else { return None };
            keys.iter().map(|key| word(u16::from_be_bytes(*key))).collect::<Vec<_>>().join(",")
        }
        "alpn" => format!("\"{}\"", repeated(Tag, decoder, ",")?),
        "port" => repeated(U16, decoder, ",")?,
        "ipv4hint" => repeated(Ipv4, decoder, ",")?,
        "ipv6hint" => repeated(Ipv6, decoder, ",")?,
        "ech" => BASE64.encode(value),
        _ => quoted(value),
    };
    Some(format!("{}={text}", word(key)))
}

fn quoted(bytes: &[u8]) -> String {
    format!("\"{}\"", names::escaped(bytes, b"\""))
}

fn array<const N: usize>(decoder: &mut BinDecoder<'_>) -> Option<[u8; N]> {
    decoder.read_slice(N).ok()?.unverified().try_into().ok()
}

fn counted<'a>(decoder: &mut BinDecoder<'a>) -> Option<&'a [u8]> {
    let [length] = array(decoder)?;
    Some(decoder.read_slice(length.into()).ok()?.unverified())
}

fn rest<'a>(decoder: &mut BinDecoder<'a>) -> Option<&'a [u8]> {
    Some(decoder.read_slice(decoder.len()).ok()?.unverified())
}
