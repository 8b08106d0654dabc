//! `expr`, with one operator.

use bstr::ByteSlice;

use super::{Outcome, Tool, fatal};
use crate::pattern::characters;
use crate::posix_regex::{Regex, Syntax, translate};

pub(super) async fn expr(tool: &mut Tool) -> Outcome {
    tool.failure = 2;
    let value = match &tool.args.iter().map(Vec::as_slice).collect::<Vec<_>>()[..] {
        [word] if !word.starts_with(b"--") => word.to_vec(),
        [b"index", text, set] if text.is_ascii() => {
            text.find_byteset(set).map_or(0, |at| at + 1).to_string().into()
        }
        [b"+" | b"(" | b"length", _, _] => return tool.refuse("with this first word"),
        [b"length", word] => characters(word, tool.is_utf8()).len().to_string().into(),
        [b"match", text, pattern] | [text, b":", pattern] => matched(tool, text, pattern)?,
        [left, operator, right] => combine(tool, left, operator, right)?,
        _ => return tool.refuse("with anything but one operator"),
    };
    tool.status = is_null(&value).into();
    tool.print_line(value).await
}

fn integer(word: &[u8]) -> Option<i128> {
    word.to_str().ok().filter(|word| !word.starts_with('+'))?.parse().ok()
}

fn is_null(word: &[u8]) -> bool {
    word.is_empty() || integer(word) == Some(0)
}

fn matched(tool: &Tool, text: &[u8], pattern: &[u8]) -> Outcome<Vec<u8>> {
    let utf8 = tool.is_utf8();
    let source = format!("^(?:{})", translate(pattern, Syntax::Basic, utf8)?);
    let Some(regex) = Regex::new(&source, utf8, false) else {
        return fatal("invalid regular expression");
    };
    let groups = regex.matches(text).next().unwrap_or_default();
    let group = |at: usize| &text[groups.get(at).cloned().flatten().unwrap_or_default()];
    Ok(match regex.groups() {
        1 => characters(group(0), utf8).len().to_string().into(),
        _ => group(1).to_vec(),
    })
}

fn combine(tool: &Tool, left: &[u8], operator: &[u8], right: &[u8]) -> Outcome<Vec<u8>> {
    let numbers = integer(left).zip(integer(right));
    let order = numbers.map_or(left.cmp(right), |(a, b)| a.cmp(&b));
    let number = match (operator, numbers) {
        (b"|", _) if !is_null(left) => return Ok(left.to_vec()),
        (b"|", _) if !is_null(right) => return Ok(right.to_vec()),
        (b"&", _) if !is_null(left) && !is_null(right) => return Ok(left.to_vec()),
        (b"|" | b"&", _) => Some(0),
        (b"=" | b"==", _) => Some(order.is_eq().into()),
        (b"!=", _) => Some(order.is_ne().into()),
        (b"<", _) => Some(order.is_lt().into()),
        (b"<=", _) => Some(order.is_le().into()),
        (b">", _) => Some(order.is_gt().into()),
        (b">=", _) => Some(order.is_ge().into()),
        (b"/" | b"%", Some((_, 0))) => return fatal("division by zero"),
        (b"+", Some((a, b))) => a.checked_add(b),
        (b"-", Some((a, b))) => a.checked_sub(b),
        (b"*", Some((a, b))) => a.checked_mul(b),
        (b"/", Some((a, b))) => a.checked_div(b),
        (b"%", Some((a, b))) => a.checked_rem(b),
        _ => None,
    };
    number.map_or_else(|| tool.refuse("with these operands"), |it| Ok(it.to_string().into()))
}
