//! `Edit`, and the loop that keeps concurrent edits from losing each other.

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use sandbox_core::patch::limits::ATTEMPTS;
use sandbox_core::prelude::*;
use sandbox_core::{ChangeSet, Digest, Expect, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::encoding::Encoding;
use super::read::whole;
use super::replace::{self, Match};
use crate::limits::EDIT_BYTES;
use crate::mask::Mask;
use crate::tool::invalid;
use crate::{Effect, Tool, ToolContext, ToolOutput, tool_fn};

const PLACES_SHOWN: usize = 10;
const LINES_SHOWN: usize = 20;
const LINES_COMPARED: usize = 50_000;

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// The file: relative to the workspace, or absolute.
    path: String,
    /// The text to replace, as it stands in the file, without line numbers.
    old_string: String,
    /// The text to put in its place.
    new_string: String,
    /// Replace it wherever it stands.
    #[serde(default)]
    replace_all: bool,
}

/// What to do about text that stands in several places.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Several {
    ReplaceAll,
    /// Refuse, with this advice.
    Refuse(&'static str),
}

pub(super) fn tool() -> Arc<dyn Tool> {
    let description = "Replaces text in a file. `old_string` must stand in exactly one place, so \
        include enough of the lines around it, or set `replace_all`. If it is not there exactly, other \
        line endings and indentation are accepted, and the new text is fitted to the file's.";
    tool_fn("Edit", description, Effect::Write, |it: Arguments, context| async move {
        let refuse = Several::Refuse("include more of the lines around it, or set `replace_all`");
        let several = if it.replace_all { Several::ReplaceAll } else { refuse };
        edit(&context, &it.path, (&it.old_string, &it.new_string), several).await
    })
}

pub(super) async fn edit(
    context: &ToolContext,
    path: &str,
    (old, new): (&str, &str),
    several: Several,
) -> Result<ToolOutput> {
    if old.is_empty() {
        return Err(
            invalid("the text to replace is empty").with_hint("to make a file, write it whole")
        );
    }
    if old == new {
        return Err(invalid("the old and the new text are the same, so nothing would change"));
    }
    context.mask.check_new_text(new)?;
    update(context, path, |file| {
        let found = replace::find(file, old).ok_or_else(|| absent(file, old, &context.mask))?;
        if let (Several::Refuse(advice), true) = (several, found.places.len() > 1 || found.overlaps)
        {
            let count = if found.overlaps {
                "overlapping".to_owned()
            } else {
                found.places.len().to_string()
            };
            let starts =
                found.places.iter().take(PLACES_SHOWN).map(|place| line_of(file, place.start));
            let lines: String =
                starts.map(|line| numbered(file, line..line + 1, &context.mask)).collect();
            let message =
                format!("the text stands in {count} places, so nothing was changed:{lines}");
            return Err(invalid(message).with_hint(advice));
        }
        let replaced = replace::replace(file, &found, (old, new), EDIT_BYTES);
        let (result, made) = replaced.ok_or_else(too_large)?;
        let how = match found.how {
            Match::Exact => "exact match",
            Match::LineEndings => "matched ignoring line endings",
            Match::Indentation => "matched ignoring indentation",
        };
        let lines: Vec<_> =
            made.iter().take(PLACES_SHOWN).map(|place| line_of(&result, place.start)).collect();
        let listed = lines.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
        let (count, shown) = (made.len(), SandboxPath::from(path));
        let text = match &made[..] {
            [place] => {
                let around = excerpt(&result, place.clone(), &context.mask);
                format!("Replaced 1 place in {shown} ({how}), at line {listed}:{around}")
            }
            _ if count > PLACES_SHOWN => {
                format!("Replaced {count} places in {shown} ({how}), first at lines {listed}")
            }
            _ => format!("Replaced {count} places in {shown} ({how}), at lines {listed}"),
        };
        let data = json!({ "path": path, "match": found.how, "count": count, "lines": lines });
        Ok((result, ToolOutput::new(text).with_data(data)))
    })
    .await
}

/// Writes what `change` makes of a file, and starts again if another writer got in between.
pub(super) async fn update(
    context: &ToolContext,
    path: &str,
    change: impl Fn(&[u8]) -> Result<(Vec<u8>, ToolOutput)>,
) -> Result<ToolOutput> {
    let (session, name, mut attempt) = (&context.session, SandboxPath::from(path), 1);
    loop {
        let file = whole(context, path).await?;
        let (encoding, unchanged) = (Encoding::of(&file), Expect::Content(Digest::of(&file)));
        let text = encoding.decode(file).map_err(|error| error.with_subject(&name))?;
        let (result, mut output) = change(&text).map_err(|error| error.with_subject(&name))?;
        if str::from_utf8(&text).is_err() && beyond_ascii(&result) > beyond_ascii(&text) {
            output.text += "\n[The file is not in UTF-8, but the new text was written in UTF-8.]";
        }
        let changes =
            ChangeSet::new().expect(&name, unchanged).write(&name, encoding.encode(result));
        match session.apply_changes(changes).await {
            Err(error) if error.kind() == ErrorKind::Conflict && attempt < ATTEMPTS => attempt += 1,
            written => return written.map(|()| output),
        }
        // Some writer wins each round, so pausing only matters in a crowd.
        if attempt > 4 {
            tokio::time::sleep(Duration::from_millis(attempt.min(20).into())).await;
        }
    }
}

/// Counts the bytes of well-formed characters that are not ASCII.
fn beyond_ascii(text: &[u8]) -> usize {
    text.utf8_chunks().flat_map(|chunk| chunk.valid().bytes()).filter(|it| !it.is_ascii()).count()
}

fn too_large() -> SandboxError {
    SandboxError::new(
        ErrorKind::LimitExceeded,
        format!("an edited file has at most {EDIT_BYTES} bytes"),
    )
}

fn line_of(file: &[u8], offset: usize) -> usize {
    memchr::memchr_iter(b'\n', &file[..offset]).count() + 1
}

/// The lines that hold these bytes, and two on each side.
pub(super) fn excerpt(file: &[u8], place: Range<usize>, mask: &Mask) -> String {
    let last = line_of(file, place.end.saturating_sub(1).max(place.start));
    numbered(file, line_of(file, place.start).saturating_sub(2).max(1)..last + 3, mask)
}

fn numbered(file: &[u8], lines: Range<usize>, mask: &Mask) -> String {
    let all = (1..).zip(file.split_inclusive(|byte| *byte == b'\n'));
    let mut text = String::new();
    for (number, line) in all.skip(lines.start - 1).take(lines.len()) {
        if number - lines.start == LINES_SHOWN {
            return text + "\n[…]";
        }
        let line = String::from_utf8_lossy(&line[..line.len().min(1_000)]);
        let _ = write!(
            text,
            "\n{number:>6}\t{}",
            mask.shorten(line.trim_end_matches(['\r', '\n']), 200)
        );
    }
    text
}

/// The error for text that is not there, with the lines that are most like it.
fn absent(file: &[u8], old: &str, mask: &Mask) -> SandboxError {
    let head = |line: &[u8]| {
        String::from_utf8_lossy(&line.trim_ascii()[..line.trim_ascii().len().min(200)]).into_owned()
    };
    let longest = old.lines().enumerate().max_by_key(|(_, line)| line.trim().len());
    let (offset, wanted) =
        longest.map_or((0, String::new()), |(at, line)| (at, head(line.as_bytes())));
    let lines = (1_usize..).zip(file.split(|byte| *byte == b'\n')).take(LINES_COMPARED);
    let scored = lines.map(|(number, line)| (strsim::sorensen_dice(&wanted, &head(line)), number));
    let best = scored
        .filter(|(score, _)| *score > 0.4)
        .max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1)));
    let nearest = best.map(|(_, number)| {
        let first = number.saturating_sub(offset.min(LINES_SHOWN / 2)).max(1);
        format!(
            ". The nearest text is:{}",
            numbered(file, first..number + old.lines().count() - offset, mask)
        )
    });
    let has_number =
        |line: &str| line.split_once('\t').is_some_and(|(it, _)| it.trim().parse::<u32>().is_ok());
    invalid(format!("the text is not there, so nothing was changed{}", nearest.unwrap_or_default()))
        .with_hint(if old.lines().all(has_number) {
            "leave out the line numbers and the tab after each"
        } else {
            unquotable(old).unwrap_or("read the file again, and copy the text from it exactly")
        })
}

/// Advice for text that was copied faithfully from a result, but is not what the file has.
pub(super) fn unquotable(text: &str) -> Option<&'static str> {
    if text.contains(char::REPLACEMENT_CHARACTER) {
        Some("\u{fffd} stands for bytes that are not UTF-8, so quote only the text beside it")
    } else if text.contains("[secret ") {
        Some(
            "the file has a secret's value where you see its name, so quote only the text beside it",
        )
    } else {
        None
    }
}
