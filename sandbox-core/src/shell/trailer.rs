//! Splits one stream of the shell into a command's output and the driver's trailer.

use crate::limits::COMMAND_BYTES;
use crate::process::Capture;
use crate::{Captured, OutputLimit};

pub(super) struct Splitter {
    open: Vec<u8>,
    close: Vec<u8>,
    part: Part,
    /// Bytes that may be the start of a delimiter.
    held: Vec<u8>,
    output: Capture,
    trailer: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Output,
    Trailer,
    Done,
}

/// What the driver says after a command.
#[derive(PartialEq)]
pub(super) struct Trailer {
    pub(super) code: u8,
    /// A script that exports the same variables, unless it was too long to keep.
    pub(super) exports: Option<Vec<u8>>,
}

impl Splitter {
    pub(super) fn new(mark: &str, limit: OutputLimit) -> Self {
        let [open, close] = ['<', '>'].map(|end| format!("\x1e{mark}{end}").into_bytes());
        let (held, trailer) = Default::default();
        Self { open, close, part: Part::Output, held, output: Capture::new(limit), trailer }
    }

    pub(super) fn is_done(&self) -> bool {
        self.part == Part::Done
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.held.extend_from_slice(bytes);
        while !self.is_done() {
            let in_output = self.part == Part::Output;
            let delimiter = if in_output { &self.open } else { &self.close };
            let length = delimiter.len();
            let found = self.held.windows(length).position(|it| it[0] == 0x1e && it == delimiter);
            let end = found.unwrap_or(self.held.len().saturating_sub(length));
            if in_output {
                self.output.push(&self.held[..end]);
            } else if self.trailer.len() <= COMMAND_BYTES {
                self.trailer.extend_from_slice(&self.held[..end]);
            }
            self.held.drain(..found.map_or(end, |at| at + length));
            match found {
                Some(_) => self.part = if in_output { Part::Trailer } else { Part::Done },
                None => return,
            }
        }
        // A background job's, which would otherwise be lost.
        self.output.push(&std::mem::take(&mut self.held));
    }

    /// Counts bytes that were gone before they could be read.
    pub(super) fn skip(&mut self, bytes: u64) {
        if self.part == Part::Output {
            self.output.push(&std::mem::take(&mut self.held));
        }
        self.output.skip(bytes);
    }

    pub(super) fn finish(mut self) -> (Captured, Option<Trailer>) {
        if self.part == Part::Output {
            self.output.push(&self.held);
        }
        let trailer = self.is_done().then(|| parse(&self.trailer)).flatten();
        (self.output.finish(), trailer)
    }
}

fn parse(trailer: &[u8]) -> Option<Trailer> {
    let (code, exports) = trailer.split_at(trailer.iter().position(|byte| *byte == b' ')?);
    let code = std::str::from_utf8(code).ok()?.parse().ok()?;
    Some(Trailer { code, exports: (trailer.len() <= COMMAND_BYTES).then(|| exports.to_vec()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trailer_is_found_wherever_the_stream_is_cut() {
        let stream = b"out\x1emar\x1emark<7 export A=1\x1emark>late";
        for size in 1..stream.len() {
            let mut splitter = Splitter::new("mark", OutputLimit::default());
            stream.chunks(size).for_each(|piece| splitter.push(piece));
            let (output, trailer) = splitter.finish();
            assert_eq!(output.text(), "out\x1emarlate");
            assert!(trailer == Some(Trailer { code: 7, exports: Some(b" export A=1".to_vec()) }));
        }
    }
}
