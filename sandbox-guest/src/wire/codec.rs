//! Messages as bytes.

use postcard::de_flavors::{Flavor, Slice};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Every value costs at least one step, so this bounds the memory that a message can unfold into.
const MAX_STEPS: usize = 8 << 20;

/// Encodes a message.
pub fn encode(message: &impl Serialize) -> Option<Vec<u8>> {
    postcard::to_extend(message, Vec::with_capacity(128)).ok()
}

/// Decodes a message, which may be hostile.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let mut decoder =
        postcard::Deserializer::from_flavor(Metered { bytes: Slice::new(bytes), steps: MAX_STEPS });
    let message = T::deserialize(&mut decoder).ok()?;
    decoder.finalize().ok()?.is_empty().then_some(message)
}

struct Metered<'de> {
    bytes: Slice<'de>,
    steps: usize,
}

impl<'de> Flavor<'de> for Metered<'de> {
    type Remainder = &'de [u8];
    type Source = &'de [u8];

    fn pop(&mut self) -> postcard::Result<u8> {
        self.steps = self.steps.checked_sub(1).ok_or(postcard::Error::DeserializeUnexpectedEnd)?;
        self.bytes.pop()
    }

    fn size_hint(&self) -> Option<usize> {
        self.bytes.size_hint()
    }

    fn try_take_n(&mut self, count: usize) -> postcard::Result<&'de [u8]> {
        self.bytes.try_take_n(count)
    }

    fn finalize(self) -> postcard::Result<&'de [u8]> {
        self.bytes.finalize()
    }
}
