//! Names, types and codes as text, in the notation of zone files. hickory's own has octal escapes,
//! decodes Punycode, and has no word for a type that it does not know.

use std::fmt::Write;

use hickory_proto::op::OpCode;
use hickory_proto::rr::{Name, RecordType};

/// Those that hickory cannot both read and write.
const MORE_TYPES: [(u16, &str); 8] = [
    (17, "RP"),
    (18, "AFSDB"),
    (29, "LOC"),
    (63, "ZONEMD"),
    (99, "SPF"),
    (249, "TKEY"),
    (251, "IXFR"),
    (256, "URI"),
];

const RESPONSE_CODES: [&str; 11] = [
    "NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED", "YXDOMAIN", "YXRRSET",
    "NXRRSET", "NOTAUTH", "NOTZONE",
];

/// RFC 1035 §5.1. The result is printable ASCII, whatever a peer sent.
pub(super) fn escaped(bytes: &[u8], special: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, &byte| {
        let _ = match byte {
            b' ' if special.contains(&byte) => write!(text, "\\032"),
            _ if byte == b'\\' || special.contains(&byte) => write!(text, "\\{}", byte as char),
            b' '..=b'~' => write!(text, "{}", byte as char),
            _ => write!(text, "\\{byte:03}"),
        };
        text
    })
}

pub(super) fn name(name: &Name) -> String {
    name.iter().map(|label| escaped(label, b" .\"();@$")).collect::<Vec<_>>().join(".") + "."
}

/// Always absolute. One that is not ASCII goes through IDNA.
pub(super) fn parse_name(text: &str) -> Option<Name> {
    let mut name = match text {
        "." => Name::root(),
        _ if text.is_ascii() => Name::from_labels(labels(text)?.iter().map(Vec::as_slice)).ok()?,
        _ => Name::from_utf8(text).ok()?,
    };
    name.set_fqdn(true);
    Some(name)
}

fn labels(text: &str) -> Option<Vec<Vec<u8>>> {
    let (mut labels, mut label, mut rest) = (Vec::new(), Vec::new(), text.as_bytes());
    while !rest.is_empty() {
        let length = match rest {
            [b'.', ..] => {
                labels.push(std::mem::take(&mut label));
                1
            }
            [b'\\', b'0'..=b'9', ..] => {
                label.push(str::from_utf8(rest.get(1..4)?).ok()?.parse().ok()?);
                4
            }
            _ => {
                let skipped = usize::from(rest[0] == b'\\');
                label.push(*rest.get(skipped)?);
                skipped + 1
            }
        };
        rest = &rest[length..];
    }
    labels.extend((!label.is_empty()).then_some(label));
    (!labels.is_empty()).then_some(labels)
}

pub(super) fn record_type(kind: RecordType) -> String {
    let number = u16::from(kind);
    match (MORE_TYPES.iter().find(|(known, _)| *known == number), kind) {
        (Some((_, word)), _) => word.to_string(),
        (_, RecordType::Unknown(_) | RecordType::ZERO | RecordType::ANAME) => {
            format!("TYPE{number}")
        }
        _ => kind.to_string(),
    }
}

pub(super) fn parse_record_type(text: &str) -> Option<RecordType> {
    let text = text.to_ascii_uppercase();
    let listed = MORE_TYPES.iter().find(|(_, word)| *word == text).map(|(number, _)| *number);
    let number = listed.or_else(|| text.strip_prefix("TYPE")?.parse().ok());
    number.map(RecordType::from).or_else(|| text.parse().ok())
}

pub(super) fn class(class: u16) -> String {
    match class {
        1 => "IN".into(),
        3 => "CH".into(),
        4 => "HS".into(),
        254 => "NONE".into(),
        255 => "ANY".into(),
        _ => format!("CLASS{class}"),
    }
}

pub(super) fn opcode(opcode: OpCode) -> String {
    match opcode {
        OpCode::Unknown(number) => format!("OPCODE{number}"),
        known => known.to_string(),
    }
}

pub(super) fn response_code(code: u16) -> String {
    match (RESPONSE_CODES.get(usize::from(code)), code) {
        (Some(word), _) => word.to_string(),
        (_, 16) => "BADVERS".into(),
        (_, 23) => "BADCOOKIE".into(),
        _ => format!("RCODE{code}"),
    }
}
