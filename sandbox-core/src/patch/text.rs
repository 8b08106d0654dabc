//! Applies hunks to one file's bytes.

use std::ops::Range;

use super::input::BOM;
use super::limits::{COMPARISONS, LINES};
use super::locate::{Haystack, Tolerance, split_ending};
use super::model::{Choice, Hunk, Role};
use super::{Allowance, mismatch};
use crate::{ErrorKind, Result, SandboxError, Secrets};

/// Applies the hunks of one patch, within its limit on work.
pub(super) struct Patcher {
    work: Allowance,
    /// Errors quote the file, which may hold these.
    secrets: Secrets,
    /// Where a hunk was not taken at its word.
    pub(super) notes: Vec<String>,
}

/// Lines of the file, and the bytes that take their place.
struct Edit {
    hunk: usize,
    lines: Range<usize>,
    text: Vec<u8>,
}

/// Where the hunk before was found.
#[derive(Clone, Copy, Default)]
struct Cursor {
    end: usize,
    /// How far that was from its stated line.
    drift: isize,
}

impl Patcher {
    pub(super) fn new(secrets: Secrets) -> Self {
        Self { work: Allowance::new(COMPARISONS, "line comparisons"), secrets, notes: Vec::new() }
    }

    pub(super) fn apply(&mut self, content: &[u8], hunks: &[Hunk]) -> Result<Vec<u8>> {
        let is_utf16 =
            matches!(content, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) && content.contains(&0);
        // Only a diff of the raw bytes has NULs, and any other would ruin such a file.
        let is_text = |hunk: &Hunk| hunk.lines.iter().all(|line| !line.text.contains(&0));
        if is_utf16 && !hunks.is_empty() && hunks.iter().all(is_text) {
            return Err(SandboxError::invalid("the file is in UTF-16, which hunks cannot change")
                .with_hint("convert it with `iconv`, or change it in another way"));
        }
        // Nobody sees a byte order mark, so only a hunk that has one can change it.
        let mut lines = hunks.iter().flat_map(|hunk| &hunk.lines);
        let hidden = content.starts_with(BOM) && !lines.any(|line| line.text.starts_with(BOM));
        let (mark, content) = content.split_at(if hidden { BOM.len() } else { 0 });
        let lines: Vec<_> =
            content.split_inclusive(|byte| *byte == b'\n').take(LINES + 1).collect();
        if lines.len() > LINES {
            return Err(SandboxError::exceeded(format!(
                "a patched file has at most {LINES} lines"
            )));
        }
        self.work.spend(lines.len())?;
        let file = Haystack::new(lines);

        let (mut edits, mut cursor) = (Vec::new(), Cursor::default());
        for (index, hunk) in hunks.iter().enumerate() {
            let (start, tolerance) = self.place(&file, hunk, index + 1, cursor)?;
            let drift = hunk.start.map_or(0, |stated| start as isize - stated as isize);
            cursor = Cursor { end: start + hunk.before().len(), drift };
            edits.extend(edits_of(&file.lines, hunk, index + 1, start, tolerance));
        }
        edits.sort_by_key(|edit| (edit.lines.start, edit.lines.end));
        if let Some([first, second]) =
            edits.array_windows().find(|[first, second]| second.lines.start < first.lines.end)
        {
            let (first, second, line) = (first.hunk, second.hunk, second.lines.start + 1);
            return Err(rejected(format!("hunks {first} and {second} both change line {line}")));
        }

        let ending = ending_near(&file.lines, file.lines.len());
        let (mut result, mut done) = (mark.to_vec(), 0);
        let mut append = |text: &[u8]| {
            // What was the last line may be so no longer.
            if !text.is_empty() && result.len() > mark.len() && !result.ends_with(b"\n") {
                result.extend_from_slice(ending);
            }
            result.extend_from_slice(text);
        };
        for edit in &edits {
            file.lines[done..edit.lines.start].iter().for_each(|line| append(line));
            append(&edit.text);
            done = edit.lines.end;
        }
        file.lines[done..].iter().for_each(|line| append(line));
        Ok(result)
    }

    /// The line at which a hunk starts, and what had to be overlooked to find it.
    fn place(
        &mut self,
        file: &Haystack<'_>,
        hunk: &Hunk,
        number: usize,
        cursor: Cursor,
    ) -> Result<(usize, Tolerance)> {
        let name = format!("hunk {number} (line {} of the patch)", hunk.at);
        let (wanted, length) = (hunk.before(), file.lines.len());
        let anchor = self.anchor(file, hunk, &name, cursor.end)?;
        if hunk.miscounted {
            self.notes.push(format!("hunk {number} has other line counts than its header says"));
        }
        let stated = if hunk.at_end {
            Some(length.saturating_sub(wanted.len()))
        } else {
            hunk.start.map(|start| start.saturating_add_signed(cursor.drift))
        };
        if wanted.is_empty() {
            let start = stated.or(anchor.map(|line| line + 1)).unwrap_or(length);
            if start > length {
                return Err(rejected(format!(
                    "{name} adds after line {start}, but the file has {length} lines"
                )));
            }
            let verbatim = hunk.verbatim || length == 0;
            return Ok((start, if verbatim { Tolerance::Nothing } else { Tolerance::LineEndings }));
        }
        for tolerance in [Tolerance::Nothing, Tolerance::LineEndings] {
            if let Some(start) = stated.filter(|start| file.has_at(*start, &wanted, tolerance)) {
                return Ok((start, tolerance));
            }
        }
        // Hunks out of order are looked for only once nothing fits further on.
        let earliest = anchor.unwrap_or(0);
        for from in [cursor.end.max(earliest), earliest] {
            for tolerance in &Tolerance::ALL[1..] {
                let mut starts = file.find(&wanted, *tolerance, &mut self.work)?;
                starts.retain(|start| *start >= from);
                if hunk.at_end {
                    let is_blank = |line: &&&[u8]| line.trim_ascii().is_empty();
                    let end = length - file.lines.iter().rev().take_while(is_blank).count();
                    self.work.spend(length - end)?;
                    starts.retain(|start| start + wanted.len() >= end);
                }
                let Some(start) = choose(&starts, hunk.choice, stated, &name)? else { continue };
                let others = starts.len() > 1 && anchor.is_none() && stated != Some(start);
                self.note(number, start, *tolerance, others.then_some(starts.len()));
                let exact = file.has_at(start, &wanted, Tolerance::Nothing);
                return Ok((start, if exact { Tolerance::Nothing } else { *tolerance }));
            }
        }
        let near = stated.or(anchor).unwrap_or(cursor.end);
        let error =
            rejected(format!("{name} {}", mismatch::describe(file, &wanted, near, &self.secrets)));
        let adds = hunk.lines.iter().any(|line| line.role == Role::Added);
        let done = file.find(&hunk.after(), Tolerance::LineEndings, &mut self.work);
        Err(error.with_hint(if adds && done.is_ok_and(|starts| !starts.is_empty()) {
            "the file already has this hunk's result; was the patch applied before?"
        } else {
            "read the file again, and copy the context and the removed lines from it exactly"
        }))
    }

    /// The line of the last of a hunk's `@@` anchors.
    fn anchor(
        &mut self,
        file: &Haystack<'_>,
        hunk: &Hunk,
        name: &str,
        cursor: usize,
    ) -> Result<Option<usize>> {
        let mut found: Option<usize> = None;
        for anchor in &hunk.anchors {
            let floor = found.map_or(0, |line| line + 1);
            // A hunk may name again the class or function that the hunk before it was in.
            let mut line = self.line_from(file, anchor, cursor.max(floor))?;
            if line.is_none() && cursor > floor {
                line = self.line_from(file, anchor, floor)?;
            }
            found = Some(line.ok_or_else(|| {
                let nearest = mismatch::describe(file, &[anchor], floor, &self.secrets);
                rejected(format!("{name}, in its `@@` line, {nearest}"))
                    .with_hint("after `@@`, put a line of the file that comes before the change")
            })?);
        }
        Ok(found)
    }

    /// The first line from `from` on that is `anchor`, or else that starts with its words.
    fn line_from(
        &mut self,
        file: &Haystack<'_>,
        anchor: &[u8],
        from: usize,
    ) -> Result<Option<usize>> {
        for tolerance in [Tolerance::TrailingSpace, Tolerance::Punctuation] {
            let places = file.places(anchor, tolerance);
            if let Some(line) = places.get(places.partition_point(|line| *line < from)) {
                return Ok(Some(*line));
            }
        }
        let anchor = anchor.trim_ascii();
        for (at, line) in file.lines.iter().enumerate().skip(from) {
            self.work.spend(1 + line.len() / 64)?;
            let rest = line.trim_ascii_start().strip_prefix(anchor);
            let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
            let splits_a_word = |rest: &[u8]| {
                anchor.last().is_some_and(in_word) && rest.first().is_some_and(in_word)
            };
            if rest.is_some_and(|rest| !splits_a_word(rest)) {
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    fn note(&mut self, hunk: usize, start: usize, tolerance: Tolerance, places: Option<usize>) {
        let line = start + 1;
        let overlooked = match tolerance {
            Tolerance::Nothing | Tolerance::LineEndings => None,
            Tolerance::TrailingSpace => Some("trailing whitespace"),
            Tolerance::Indentation => Some("indentation"),
            Tolerance::Punctuation => Some("typographic quotes, dashes and spaces"),
        };
        self.notes.extend(
            overlooked.map(|what| format!("hunk {hunk} matched at line {line}, ignoring {what}")),
        );
        self.notes.extend(places.map(|places| {
            format!("hunk {hunk} fits in {places} places, and was applied at line {line}")
        }));
    }
}

fn choose(
    starts: &[usize],
    choice: Choice,
    stated: Option<usize>,
    name: &str,
) -> Result<Option<usize>> {
    match (choice, stated) {
        (Choice::Refuse, _)
            if starts.len() > 1 && stated.is_none_or(|at| !starts.contains(&at)) =>
        {
            let lines: Vec<_> = starts.iter().take(10).map(|at| (at + 1).to_string()).collect();
            let (count, lines) = (starts.len(), lines.join(", "));
            Err(rejected(format!("{name} fits in {count} places, starting at lines {lines}"))
                .with_hint("add lines of context, or give the hunk's header the right numbers"))
        }
        (_, Some(stated)) => Ok(starts.iter().copied().min_by_key(|at| at.abs_diff(stated))),
        (_, None) => Ok(starts.first().copied()),
    }
}

/// A placed hunk's runs of changed lines. Context is never part of one, so it is never rewritten.
fn edits_of(
    file: &[&[u8]],
    hunk: &Hunk,
    number: usize,
    start: usize,
    tolerance: Tolerance,
) -> Vec<Edit> {
    let speaks_of_last_ending = hunk.lines.iter().any(|line| !line.text.ends_with(b"\n"));
    let ends_open = file.last().is_some_and(|line| !line.ends_with(b"\n"));
    let (mut edits, mut at) = (Vec::new(), start);
    for run in hunk.lines.chunk_by(|a, b| (a.role == Role::Context) == (b.role == Role::Context)) {
        let lines = at..at + run.iter().filter(|line| line.role != Role::Added).count();
        at = lines.end;
        if run.iter().any(|line| line.role == Role::Context) {
            continue;
        }
        let mut text = Vec::new();
        for line in run.iter().filter(|line| line.role == Role::Added) {
            let (words, ending) = split_ending(&line.text);
            let as_given = tolerance == Tolerance::Nothing || ending.is_empty();
            text.extend_from_slice(words);
            text.extend_from_slice(if as_given { ending } else { ending_near(file, lines.start) });
        }
        if lines.end == file.len() && ends_open && !speaks_of_last_ending {
            text.truncate(split_ending(&text).0.len());
        }
        edits.push(Edit { hunk: number, lines, text });
    }
    edits
}

/// The line ending in use at a line. Only the last line can lack one.
fn ending_near<'a>(file: &[&'a [u8]], at: usize) -> &'a [u8] {
    let endings = file[..file.len().min(at + 1)].iter().rev().map(|line| split_ending(line).1);
    endings.take(2).find(|ending| !ending.is_empty()).unwrap_or(b"\n")
}

pub(super) fn rejected(message: impl Into<String>) -> SandboxError {
    SandboxError::new(ErrorKind::PatchRejected, message)
}
