//! awk's current record, and splitting text into fields.

use std::sync::Arc;

use bstr::ByteSlice;

use super::run::{Awk, Flow};
use super::syntax::Node;
use super::value::{FS, MOST_ELEMENTS, OFS, Value};
use super::{refuse, token};
use crate::posix_regex::Regex;
use crate::utility::Outcome;

const REMEMBERED_REGEXES: usize = 100;

impl<'a> Awk<'a> {
    pub(super) fn record(&self) -> Outcome<Vec<u8>> {
        self.text(self.fields[0].clone())
    }

    pub(super) fn set_record(&mut self, text: Vec<u8>) -> Outcome {
        self.set_field(0, Value::input(text))
    }

    pub(super) fn set_field(&mut self, at: usize, value: Value) -> Outcome {
        if at == 0 {
            let pieces = self.split(&self.text(value.clone())?, &self.text(self.get(FS)?)?)?;
            self.fields = [value].into_iter().chain(pieces).collect();
            return Ok(());
        } else if at >= self.fields.len() {
            self.set_field_count(at as f64)?;
        }
        self.fields[at] = value;
        self.set_field_count((self.fields.len() - 1) as f64)
    }

    pub(super) fn set_field_count(&mut self, count: f64) -> Outcome {
        if !(0.0..MOST_ELEMENTS as f64).contains(&count) {
            return refuse(format!("{count} fields"));
        }
        self.fields.resize(count as usize + 1, Value::Text(Vec::new()));
        self.fields[0] = Value::Text(self.join(&self.fields[1..], OFS)?);
        Ok(())
    }

    /// Joins values with the variable at `separator`.
    pub(super) fn join(&self, values: &[Value], separator: usize) -> Outcome<Vec<u8>> {
        let texts = values.iter().map(|it| self.text(it.clone())).collect::<Outcome<Vec<_>>>()?;
        Ok(bstr::join(self.text(self.get(separator)?)?, texts))
    }

    pub(super) fn split(&mut self, text: &[u8], separator: &[u8]) -> Outcome<Vec<Value>> {
        let pieces: Vec<_> = match separator {
            b" " => text.split(|it| b" \t\n".contains(it)).filter(|it| !it.is_empty()).collect(),
            _ if text.is_empty() => Vec::new(),
            [] => text.chunks(1).collect(),
            [_] => text.split_str(separator).collect(),
            _ => return Ok(split_at(&*self.compile(separator)?, text)),
        };
        Ok(pieces.into_iter().map(|piece| Value::input(piece.to_vec())).collect())
    }

    pub(super) async fn regex(&mut self, node: &'a Node) -> Flow<Arc<Regex>> {
        if let Node::Regex(regex) = node {
            return Ok(regex.clone());
        }
        let source = self.eval_text(node).await?;
        Ok(self.compile(&source)?)
    }

    pub(super) fn compile(&mut self, source: &[u8]) -> Outcome<Arc<Regex>> {
        if let Some(known) = self.regexes.get(source) {
            return Ok(known.clone());
        } else if self.regexes.len() >= REMEMBERED_REGEXES {
            self.regexes.clear();
        }
        let regex = Arc::new(token::regex(source)?);
        self.regexes.insert(source.to_vec(), regex.clone());
        Ok(regex)
    }
}

pub(super) fn split_at(regex: &Regex, text: &[u8]) -> Vec<Value> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for span in regex.spans(text).filter(|span| !span.is_empty()) {
        pieces.push(Value::input(text[start..span.start].to_vec()));
        start = span.end;
    }
    pieces.extend((!text.is_empty()).then(|| Value::input(text[start..].to_vec())));
    pieces
}
