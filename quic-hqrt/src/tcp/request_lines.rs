//! Finds the request lines in HTTP/1.1's bytes, and masks what `Uri` would refuse in their targets.
//!
//! A mask keeps the length, and hyper says how each body is framed. So this cannot change where
//! hyper sees a request begin or end.

use crate::http::RequestTarget;

const MASK: u8 = b'_';

#[derive(Default)]
pub(super) struct RequestLines {
    position: Position,
    /// The last request's, as it came. hyper's limit on a head bounds it.
    target: Vec<u8>,
    is_masked: bool,
}

#[derive(Clone, Copy, Default)]
enum Position {
    #[default]
    Method,
    Target,
    Fields {
        is_line_empty: bool,
        are_trailers: bool,
    },
    /// hyper has a whole head, and has yet to call the service.
    AfterHead,
    Content {
        left: u64,
        is_chunk: bool,
    },
    ChunkSize {
        size: u64,
        has_ended: bool,
    },
    /// The rest may not be HTTP.
    Opaque,
}

/// What follows a head.
pub(super) enum Framing {
    Length(u64),
    Chunked,
    Upgrade,
}

const NEXT_CHUNK: Position = Position::ChunkSize { size: 0, has_ended: false };

impl RequestLines {
    /// Says how many of `bytes` hyper may have now, which is up to the end of a head.
    pub(super) fn scan(&mut self, bytes: &mut [u8]) -> usize {
        let mut done = 0;
        while done < bytes.len() {
            match self.position {
                Position::AfterHead if done > 0 => break,
                Position::AfterHead | Position::Opaque => {
                    (self.position, done) = (Position::Opaque, bytes.len());
                }
                Position::Content { left, is_chunk } => {
                    let count = left.min((bytes.len() - done) as u64);
                    done += count as usize;
                    self.position = match left - count {
                        0 if is_chunk => NEXT_CHUNK,
                        0 => Position::Method,
                        left => Position::Content { left, is_chunk },
                    };
                }
                _ => {
                    self.position = self.after(&mut bytes[done]);
                    done += 1;
                }
            }
        }
        done
    }

    fn after(&mut self, byte: &mut u8) -> Position {
        use Position::{AfterHead, ChunkSize, Content, Fields, Method, Target};
        match (self.position, *byte) {
            (Method, b' ') => {
                self.target.clear();
                Target
            }
            (Target, b' ') => Fields { is_line_empty: false, are_trailers: false },
            (Target, _) => {
                self.target.push(*byte);
                if RequestTarget::may_be_refused(*byte) && self.target.starts_with(b"/") {
                    (*byte, self.is_masked) = (MASK, true);
                }
                Target
            }
            (Fields { .. }, b'\r') => self.position,
            (Fields { is_line_empty: true, are_trailers: true }, b'\n') => Method,
            (Fields { is_line_empty: true, are_trailers: false }, b'\n') => AfterHead,
            (Fields { are_trailers, .. }, byte) => {
                Fields { is_line_empty: byte == b'\n', are_trailers }
            }
            (ChunkSize { size: 0, .. }, b'\n') => {
                Fields { is_line_empty: true, are_trailers: true }
            }
            // With the CRLF after it.
            (ChunkSize { size, .. }, b'\n') => {
                Content { left: size.saturating_add(2), is_chunk: true }
            }
            (ChunkSize { size, has_ended: false }, byte) => match char::from(byte).to_digit(16) {
                Some(digit) => {
                    ChunkSize { size: size.saturating_mul(16) | u64::from(digit), has_ended: false }
                }
                None => ChunkSize { size, has_ended: true },
            },
            (position, _) => position,
        }
    }

    /// Call it for each head that hyper has read. It gives the target, if hyper's is masked.
    pub(super) fn finish_head(&mut self, framing: Framing) -> Option<Vec<u8>> {
        self.position = match (self.position, framing) {
            (Position::AfterHead, Framing::Length(left)) => {
                Position::Content { left, is_chunk: false }
            }
            (Position::AfterHead, Framing::Chunked) => NEXT_CHUNK,
            _ => Position::Opaque,
        };
        std::mem::take(&mut self.is_masked).then(|| std::mem::take(&mut self.target))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_targets_are_masked_however_the_input_is_cut() {
        let input = b"\r\nPOST /<1 HTTP/1.1\r\nA: <\r\n\r\nGET /< \r\n\r\n\
            POST /2 HTTP/1.1\n\nB;a=1\r\nGET /< \r\n\r\n\r\n00\r\nA: /<\r\n\r\n\
            GET /3?\"\xff HTTP/1.1\r\n\r\nGET /< \r\n\r\n";
        let mut expected = input.to_vec();
        for index in [8, input.len() - 26, input.len() - 25] {
            expected[index] = MASK;
        }
        for size in 1..=input.len() {
            let mut framings = vec![Framing::Upgrade, Framing::Chunked, Framing::Length(11)];
            let (mut lines, mut targets) = (RequestLines::default(), Vec::new());
            let (mut bytes, mut done) = (input.to_vec(), 0);
            while done < input.len() {
                done += lines.scan(&mut bytes[done..input.len().min(done + size)]);
                if matches!(lines.position, Position::AfterHead) {
                    targets.push(lines.finish_head(framings.pop().unwrap()));
                }
            }
            assert_eq!(bytes, expected);
            assert_eq!(targets, [Some(b"/<1".to_vec()), None, Some(b"/3?\"\xff".to_vec())]);
        }
    }
}
