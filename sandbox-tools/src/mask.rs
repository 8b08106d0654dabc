//! Keeps secrets out of text that has been numbered, quoted or cut.

use sandbox_core::Secrets;
use serde_json::Value;

/// A shorter part of a secret says little, and would match innocent text.
const TELLING_BYTES: usize = 4;

#[derive(Clone, Default)]
pub(crate) struct Mask(Secrets);

impl Mask {
    pub(crate) fn new(secrets: &Secrets) -> Self {
        let forms = secrets.expose().flat_map(|(name, value)| {
            // Line numbers and a terminal's line endings come between the lines of a key.
            let lines = value.lines().map(str::trim).enumerate();
            let lines = lines.filter(|(_, line)| value.contains('\n') && line.len() >= 8);
            let lines =
                lines.map(move |(at, line)| (format!("{name}, line {}", at + 1), line.to_owned()));
            lines.chain([(name.to_owned(), value.to_owned())])
        });
        Self(forms.collect())
    }

    pub(crate) fn text(&self, text: &str) -> String {
        self.0.mask(text)
    }

    pub(crate) fn json(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.text(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.json(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, value)| (self.text(&key), self.json(value))).collect()
            }
            other => other,
        }
    }

    /// `text` without the start of a secret whose rest was cut off.
    pub(crate) fn before_cut<'a>(&self, text: &'a str) -> &'a str {
        &text[..text.len() - self.unfinished(text.as_bytes())]
    }

    /// How many of the last bytes may be the start of a secret.
    pub(crate) fn unfinished(&self, bytes: &[u8]) -> usize {
        let starts = self
            .0
            .expose()
            .flat_map(|(_, value)| (0..value.len()).filter_map(|at| value.get(..at)));
        longest(starts.filter(|start| bytes.ends_with(start.as_bytes())))
    }

    /// `text` without the end of a secret whose start was cut off.
    pub(crate) fn after_cut<'a>(&self, text: &'a str) -> &'a str {
        let ends = self
            .0
            .expose()
            .flat_map(|(_, value)| (1..value.len()).filter_map(|at| value.get(at..)));
        &text[longest(ends.filter(|end| text.starts_with(end)))..]
    }

    /// A line of at most `characters`, with a mark if it was longer.
    pub(crate) fn shorten(&self, line: &str, characters: usize) -> String {
        match line.char_indices().nth(characters) {
            Some((end, _)) => format!("{}[…]", self.before_cut(&line[..end])),
            None => line.to_owned(),
        }
    }
}

fn longest<'a>(parts: impl Iterator<Item = &'a str>) -> usize {
    parts.map(str::len).filter(|length| *length >= TELLING_BYTES).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_cut_nor_line_numbers_let_a_secret_through() {
        let secrets = [("A", "canary-777"), ("KEY", "first line\nsecond line")];
        let mask = Mask::new(&secrets.map(|(a, b)| (a.into(), b.into())).into_iter().collect());
        assert_eq!(mask.shorten("x canary-777", 9), "x […]");
        assert_eq!(mask.after_cut("ry-777 y"), " y");
        assert_eq!(
            mask.text("1 first line\n2 second line"),
            "1 [secret KEY, line 1]\n2 [secret KEY, line 2]"
        );
    }
}
