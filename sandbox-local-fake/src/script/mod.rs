//! Programs that a test scripts, and the record of what was run.

mod call;
mod record;
mod reply;

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard};

use bstr::ByteSlice;
use futures::FutureExt;
use futures::future::BoxFuture;
use sandbox_core::Result;

pub use call::{Call, Listener};
pub use record::CallRecord;
pub use reply::Reply;

use crate::kernel::{Invocation, Job};
use crate::pattern::Pattern;
use crate::watched::lock;

pub(crate) enum Behavior {
    Fixed(Reply),
    Sequence(Mutex<VecDeque<Reply>>),
    Function(Box<dyn Fn(Call) -> BoxFuture<'static, Result<u8>> + Send + Sync>),
}

pub(crate) struct Script {
    source: String,
    /// The pattern's first word.
    program: Pattern,
    /// The pattern alone, and with more arguments after it.
    lines: [Pattern; 2],
    behavior: Behavior,
}

#[derive(Default)]
pub(crate) struct Log {
    pub(crate) calls: Vec<CallRecord>,
    pub(crate) commands: Vec<CallRecord>,
    pub(crate) refusals: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Scripts {
    scripts: Mutex<Vec<Arc<Script>>>,
    log: Mutex<Log>,
}

impl Scripts {
    pub(crate) fn add(&self, source: &str, behavior: Behavior) {
        let pattern = |text: &str| Pattern::new(text.as_bytes(), true);
        let program = pattern(source.split(' ').next().unwrap_or_default());
        let lines = [pattern(source), pattern(&format!("{source} *"))];
        lock(&self.scripts).push(Arc::new(Script {
            source: source.into(),
            program,
            lines,
            behavior,
        }));
    }

    /// Whether some script is for this program, whatever the arguments.
    pub(crate) fn knows(&self, program: &[u8]) -> bool {
        lock(&self.scripts).iter().any(|script| script.name_for(program).is_some())
    }

    pub(crate) fn find(&self, argv: &[Vec<u8>]) -> Option<Arc<Script>> {
        let (program, arguments) = argv.split_first()?;
        let matches = |script: &&Arc<Script>| {
            script.name_for(program).is_some_and(|name| {
                let line =
                    bstr::join(" ", [name].into_iter().chain(arguments.iter().map(Vec::as_slice)));
                script.lines.iter().any(|pattern| pattern.matches(&line))
            })
        };
        lock(&self.scripts).iter().rfind(matches).cloned()
    }

    pub(crate) fn log(&self) -> MutexGuard<'_, Log> {
        lock(&self.log)
    }

    pub(crate) fn record_refusal(&self, message: &str) {
        self.log().refusals.push(message.to_owned());
    }
}

impl Script {
    /// The program's path, or else its last name, if the pattern is for that.
    fn name_for<'a>(&self, program: &'a [u8]) -> Option<&'a [u8]> {
        let name = program.rsplit_str("/").next().unwrap_or(program);
        [program, name].into_iter().find(|name| self.program.matches(name))
    }

    pub(crate) async fn run(&self, Invocation { cx, argv, env }: Invocation) -> i32 {
        let Some(machine) = cx.kernel().machine.upgrade() else { return Job::REFUSED };
        let record = CallRecord::new(machine.handle.clone(), &argv, cx.cwd.clone(), &env);
        drop(machine);
        cx.kernel().scripts.log().calls.push(record.clone());
        let fail = |what: &str| {
            cx.job().fail(&format!("the script for `{}` {what}", self.source));
            Job::REFUSED
        };
        let function = match &self.behavior {
            Behavior::Fixed(reply) => return reply.play(&cx).await,
            Behavior::Sequence(replies) => {
                let Some(reply) = lock(replies).pop_front() else {
                    return fail("has no reply left");
                };
                return reply.play(&cx).await;
            }
            Behavior::Function(function) => function,
        };
        let call = Call::new(cx.clone(), record);
        match AssertUnwindSafe(async { function(call).await }).catch_unwind().await {
            Ok(Ok(code)) => code.into(),
            Ok(Err(error)) => {
                cx.eprint(format!("{}: {error}\n", argv[0].as_bstr())).await;
                1
            }
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                fail(&format!(
                    "panicked: {}",
                    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("?")
                ))
            }
        }
    }
}

pub(crate) fn texts(words: &[Vec<u8>]) -> Vec<String> {
    words.iter().map(|word| word.to_str_lossy().into_owned()).collect()
}
