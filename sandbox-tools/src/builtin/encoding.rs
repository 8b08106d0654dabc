//! Which files are text, and how those in UTF-16 become UTF-8 and go back. No I/O.

use sandbox_core::{Result, SandboxError};

use crate::tool::invalid;

pub(super) const BOM: &[u8] = b"\xef\xbb\xbf";

/// As in git, a NUL near the start marks a file as binary.
pub(super) fn is_binary(bytes: &[u8]) -> bool {
    bytes[..bytes.len().min(8 << 10)].contains(&0)
}

pub(super) fn not_text(size: u64) -> SandboxError {
    invalid(format!("this is a binary file of {size} bytes, not text"))
        .with_hint("look at it with a command, such as `od -c` or `iconv`")
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    /// UTF-8, or anything else that agrees with ASCII. Its bytes are left as they are.
    Bytes,
    Utf16Little,
    Utf16Big,
}

impl Encoding {
    pub(super) fn of(start: &[u8]) -> Self {
        match start {
            [0xff, 0xfe, ..] => Self::Utf16Little,
            [0xfe, 0xff, ..] => Self::Utf16Big,
            _ => Self::Bytes,
        }
    }

    /// A whole file's text, with its byte order mark.
    pub(super) fn decode(self, file: Vec<u8>) -> Result<Vec<u8>> {
        let size = file.len() as u64;
        let text = match (self, file.as_chunks()) {
            (Self::Bytes, _) => Some(file),
            (_, (pairs, [])) => {
                let units = pairs.iter().map(|pair| u16::from_le_bytes(self.in_order(*pair)));
                char::decode_utf16(units).collect::<Result<String, _>>().ok().map(Vec::from)
            }
            _ => None,
        };
        text.filter(|text| !is_binary(text)).ok_or_else(|| not_text(size))
    }

    pub(super) fn encode(self, text: Vec<u8>) -> Vec<u8> {
        if self == Self::Bytes {
            return text;
        }
        let text = String::from_utf8_lossy(&text);
        text.encode_utf16().flat_map(|unit| self.in_order(unit.to_le_bytes())).collect()
    }

    fn in_order(self, [first, second]: [u8; 2]) -> [u8; 2] {
        if self == Self::Utf16Big { [second, first] } else { [first, second] }
    }
}
