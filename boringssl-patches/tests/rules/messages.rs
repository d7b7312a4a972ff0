//! Reads and rewrites handshake messages, so that an honest peer can be made to misbehave.

pub(crate) const CLIENT_HELLO: u8 = 1;
pub(crate) const SERVER_HELLO: u8 = 2;
pub(crate) const NEW_SESSION_TICKET: u8 = 4;
pub(crate) const ENCRYPTED_EXTENSIONS: u8 = 8;

pub(crate) const SUPPORTED_GROUPS: u16 = 10;
pub(crate) const PRE_SHARED_KEY: u16 = 41;
pub(crate) const EARLY_DATA: u16 = 42;
pub(crate) const KEY_SHARE: u16 = 51;
pub(crate) const HQRT: u16 = 0xffab;

pub(crate) const X25519: u16 = 0x001d;
pub(crate) const X25519_MLKEM768: u16 = 0x11ec;

/// A handshake message with its header.
#[derive(Clone, Debug)]
pub(crate) struct Message(pub(crate) Vec<u8>);

fn u16_at(bytes: &[u8], at: usize) -> usize {
    usize::from(u16::from_be_bytes([bytes[at], bytes[at + 1]]))
}

impl Message {
    pub(crate) fn kind(&self) -> u8 {
        self.0[0]
    }

    pub(crate) fn is_hello_retry_request(&self) -> bool {
        self.kind() == SERVER_HELLO && self.0[6..10] == [0xcf, 0x21, 0xad, 0x74]
    }

    /// Where the extension block's length is.
    fn extensions_at(&self) -> usize {
        let bytes = &self.0;
        let after_session_id = || 39 + usize::from(bytes[38]);
        match self.kind() {
            CLIENT_HELLO => after_session_id() + 2 + u16_at(bytes, after_session_id()) + 2,
            SERVER_HELLO => after_session_id() + 3,
            NEW_SESSION_TICKET => 15 + usize::from(bytes[12]) + self.ticket().len(),
            ENCRYPTED_EXTENSIONS => 4,
            kind => panic!("message {kind} has no extensions"),
        }
    }

    pub(crate) fn ticket(&self) -> &[u8] {
        let at = 13 + usize::from(self.0[12]);
        &self.0[at + 2..][..u16_at(&self.0, at)]
    }

    fn extensions(&self) -> Vec<(u16, Vec<u8>)> {
        entries(&self.0[self.extensions_at() + 2..])
    }

    pub(crate) fn extension(&self, code: u16) -> Option<Vec<u8>> {
        self.extensions().into_iter().find(|(found, _)| *found == code).map(|(_, body)| body)
    }

    /// Replaces, adds or, with `None`, removes an extension.
    pub(crate) fn set_extension(&mut self, code: u16, body: Option<&[u8]>) {
        let mut extensions = self.extensions();
        let place = extensions.iter().position(|(found, _)| *found == code);
        extensions
            .splice(place.map_or(0..0, |at| at..at + 1), body.map(|body| (code, body.to_vec())));
        let mut block = Vec::new();
        for (code, body) in extensions {
            block.extend(code.to_be_bytes());
            block.extend((body.len() as u16).to_be_bytes());
            block.extend(body);
        }
        self.0.truncate(self.extensions_at());
        self.0.extend((block.len() as u16).to_be_bytes());
        self.0.extend(block);
        let length = (self.0.len() as u32 - 4).to_be_bytes();
        self.0[1..4].copy_from_slice(&length[1..]);
    }

    pub(crate) fn edit_extension(&mut self, code: u16, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut body = self.extension(code).expect("the extension to edit");
        edit(&mut body);
        self.set_extension(code, Some(&body));
    }

    pub(crate) fn listed_groups(&self) -> Vec<u16> {
        let list = self.extension(SUPPORTED_GROUPS).unwrap();
        list[2..].chunks(2).map(|code| u16_at(code, 0) as u16).collect()
    }

    pub(crate) fn share_groups(&self) -> Vec<u16> {
        entries(&self.extension(KEY_SHARE).unwrap()[2..]).iter().map(|(group, _)| *group).collect()
    }

    /// A ticket's hops left, compact lifetime and ciphertext.
    pub(crate) fn ticket_terms(&self) -> (u16, u32, Vec<u8>) {
        let body = self.extension(HQRT).expect("an HQRT ticket");
        assert_eq!(u16_at(&body, 6), body.len() - 8);
        let lifetime = u32::from_be_bytes(body[2..6].try_into().unwrap());
        (u16_at(&body, 0) as u16, lifetime, body[8..].to_vec())
    }
}

/// A list of two-byte codes, each with a body of two-byte length.
fn entries(mut rest: &[u8]) -> Vec<(u16, Vec<u8>)> {
    let mut found = Vec::new();
    while !rest.is_empty() {
        let end = 4 + u16_at(rest, 2);
        found.push((u16_at(rest, 0) as u16, rest[4..end].to_vec()));
        rest = &rest[end..];
    }
    found
}
