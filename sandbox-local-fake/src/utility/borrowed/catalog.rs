//! Which of bashkit's utilities are used, and the uses in which they agree with the real programs.
//! The shell parity test compares each flag here.

use std::sync::LazyLock;

use bstr::ByteSlice;
use regex::bytes::Regex;

use super::text::Coding;
use crate::flags::Flags;
use crate::kernel::how_to_script;
use crate::utility::{Outcome, Tool};

/// Name, whether it handles bytes itself, and flags.
const CATALOG: &[(&str, bool, &str)] = &[
    ("awk", false, "F= v= f="),
    ("base64", true, "d,decode w,wrap="),
    ("comm", false, "1 2 3"),
    ("cut", false, "d,delimiter= f,fields= c,characters= b,bytes= s,only-delimited complement"),
    ("date", true, "u,utc d,date="),
    ("expr", false, ""),
    ("md5sum", true, "c,check"),
    ("nl", false, "b= w= s= v="),
    ("od", true, "A= t= c v N= j="),
    ("paste", false, "s,serial d,delimiters="),
    ("sed", false, "n,quiet,silent E,r,regexp-extended e,expression= f,file= i,in-place s z"),
    ("sha1sum", true, "c,check"),
    ("sha256sum", true, "c,check"),
    ("sha512sum", true, "c,check"),
    ("sort", false, SORT),
    ("tac", false, ""),
    ("uniq", false, "c,count d,repeated u,unique i,ignore-case"),
];
const SORT: &str = "r,reverse n,numeric-sort u,unique f,ignore-case h,human-numeric-sort \
    V,version-sort s,stable z k,key= t,field-separator= o,output=";
/// What bashkit's awk has and Debian's lacks, or does another way.
const NOT_MAWK: &str = "gensub asort patsplit systime strftime mktime IGNORECASE PROCINFO FPAT \
    FIELDWIDTHS BEGINFILE ENDFILE strtonum system( rand( \\s \\w \\S \\W \\y \\< \\x \\2 \\3";

pub(in crate::utility) fn names() -> impl Iterator<Item = &'static str> {
    CATALOG.iter().map(|entry| entry.0)
}

pub(super) struct Plan {
    pub(super) args: Vec<Vec<u8>>,
    pub(super) coding: Coding,
    pub(super) reads_stdin: bool,
}

pub(super) fn plan(tool: &Tool) -> Outcome<Plan> {
    let Some(&(name, raw, known)) = CATALOG.iter().find(|entry| entry.0 == tool.name) else {
        return tool.refuse(format!("({})", how_to_script(&tool.name.into())));
    };
    let mut args = tool.args.clone();
    // The suffix of `sed -i.bak` is not a run of flags.
    let checked = args.iter().map(|it| {
        if name == "sed" && it.starts_with(b"-i.") { b"-i".to_vec() } else { it.clone() }
    });
    let checked: Vec<_> = checked.filter(|_| name != "expr").collect();
    let flags = if name == "awk" {
        Flags::leading(name, known, &checked)?
    } else {
        Flags::anywhere(name, known, &checked)?
    };
    let inline = usize::from(matches!(name, "awk" | "sed") && !flags.any("e f"));
    let (script, files) = flags.operands.split_at(inline.min(flags.operands.len()));
    let stored = flags
        .values("f")
        .filter(|_| name != "cut")
        .flat_map(|path| tool.cx.disk().read(&tool.cx.path(path)));
    let given = script.iter().cloned().chain(flags.values("e").map(Vec::from));
    let script = bstr::join("\n", given.chain(stored.map(|text| text.to_vec())));
    let mut files = files.iter().filter(|file| name != "awk" || !file.contains(&b'=')).peekable();
    let mut reads_stdin =
        files.peek().is_none() || files.any(|it| it == b"-" || it == b"/dev/stdin");
    match name {
        "awk" | "sed" if shadows_an_alternative(&script) => {
            return tool
                .refuse("with an alternative that starts a later one; put the longer first");
        }
        "awk" => {
            if let Some(word) = NOT_MAWK.split(' ').find(|word| script.contains_str(word)) {
                return tool.refuse(format!("with `{word}`"));
            }
            reads_stdin =
                (reads_stdin && !only_begins(&script)) || script.contains_str("/dev/stdin");
        }
        "sed" => {
            let is_script = |word: &&mut Vec<u8>| {
                word.contains(&b'\\')
                    && !flags.operands.get(inline..).unwrap_or_default().contains(word)
            };
            args.iter_mut()
                .filter(is_script)
                .for_each(|word| *word = sed_escapes(word, tool.is_utf8()));
        }
        "expr" if args.len() > 3 => return tool.refuse("with more than one operator"),
        "date" if tool.env.get("TZ").is_some_and(|zone| zone != b"UTC") => {
            return tool.refuse("outside UTC");
        }
        "date" | "expr" => reads_stdin = false,
        _ => {}
    }
    let coding = match name {
        _ if raw => Coding::Raw,
        "nl" => Coding::BytesAndReturns,
        "expr" | "sed" if tool.is_utf8() => Coding::Utf8,
        _ => Coding::Bytes,
    };
    Ok(Plan { args, coding, reads_stdin })
}

/// Whether a script has something like `a|ab`. POSIX takes the longest alternative, and bashkit the first.
fn shadows_an_alternative(script: &[u8]) -> bool {
    let script = script.replace("\\|", "|");
    let mut choices = script.split(|byte| !byte.is_ascii_alphanumeric() && !b"|_".contains(byte));
    choices.any(|choice| {
        let words: Vec<_> = choice
            .split_str("|")
            .filter(|word| word.len() > 1 || !b"sg".contains_str(word))
            .collect();
        let shadowed = |at: usize| {
            words[..at].iter().any(|it| words[at].len() > it.len() && words[at].starts_with(it))
        };
        (1..words.len()).any(shadowed)
    })
}

/// Whether an awk program is one `BEGIN` block that reads nothing.
fn only_begins(script: &[u8]) -> bool {
    let (script, mut depth) = (script.trim_ascii(), 0);
    let end = script.iter().position(|byte| {
        depth += i32::from(*byte == b'{') - i32::from(*byte == b'}');
        *byte == b'}' && depth == 0
    });
    script.starts_with(b"BEGIN") && end == Some(script.len() - 1) && !script.contains_str("getline")
}

/// Spells out the escapes that bashkit's sed misreads: `\xe9` as a byte, and `\n` and `\t` in the
/// text of `a`, `i` and `c`. The new spelling means the same anywhere else in a script.
fn sed_escapes(mut script: &[u8], utf8: bool) -> Vec<u8> {
    let (mut out, mut in_text) = (Vec::new(), false);
    loop {
        let hex =
            script.get(2..4).and_then(|digits| u8::from_str_radix(digits.to_str().ok()?, 16).ok());
        // Right after the command's letter, a backslash only marks where the text starts.
        let opens = ends_in_text_command(&out);
        in_text |= opens;
        let (bytes, length): (&[u8], _) = match (script, hex) {
            ([], _) => return out,
            ([b'\\', b'x', ..], Some(byte @ 0x80..)) if !utf8 => (&[byte], 4),
            ([b'\\', b'n', ..], _) if in_text && !opens => (b"\\\n", 2),
            ([b'\\', b't', ..], _) if in_text && !opens => (b"\t", 2),
            ([b'\\', b'\\', ..], _) if !opens => (&script[..2], 2),
            _ => (&script[..1], 1),
        };
        in_text &= bytes != b"\n" || out.ends_with(b"\\");
        out.extend_from_slice(bytes);
        script = &script[length..];
    }
}

/// Whether the text so far is an address, then `a`, `i` or `c`.
fn ends_in_text_command(script: &[u8]) -> bool {
    static COMMAND: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let address = r"(\d+(~\d+)?|\$|\+\d+|/(\\.|[^/\\])*/I?)";
        Regex::new(&format!(r"(?-u)(^|^-e|[;{{\n]) *({address}(,{address})?)? *!? *[aic]$")).ok()
    });
    matches!(script.last(), Some(b'a' | b'i' | b'c'))
        && COMMAND.as_ref().is_some_and(|it| it.is_match(script))
}

/// Whether the real program is known to make this complaint too. Any other may be bashkit's own
/// limit, and is refused.
pub(super) fn is_faithful(complaint: &[u8]) -> bool {
    let known = [
        "No such file",
        "Permission denied",
        "Is a directory",
        "Read-only file system",
        "unterminated `s' command",
        "did NOT match",
        "division by zero",
    ];
    known.iter().any(|sign| complaint.contains_str(sign))
}
