//! What a program was started with.

use std::collections::BTreeMap;
use std::fmt;

use bstr::ByteSlice;
use sandbox_core::{SandboxPath, SessionHandle};

use crate::kernel::Env;

/// One run of a program. Bytes that are not UTF-8 are replaced.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallRecord {
    /// The sandbox that it ran in.
    pub sandbox: SessionHandle,
    /// The program as it was named, then its arguments.
    pub argv: Vec<String>,
    /// The absolute path of the folder that it started in.
    pub cwd: SandboxPath,
    /// Its whole environment, secrets included.
    pub env: BTreeMap<String, String>,
}

impl CallRecord {
    pub(crate) fn new(
        sandbox: SessionHandle,
        argv: &[Vec<u8>],
        cwd: SandboxPath,
        env: &Env,
    ) -> Self {
        let env = env.iter().map(|(name, value)| (name.clone(), value.to_str_lossy().into_owned()));
        Self { sandbox, argv: super::texts(argv), cwd, env: env.collect() }
    }

    /// The program and its arguments, joined by spaces.
    pub fn line(&self) -> String {
        self.argv.join(" ")
    }
}

/// Shows the names of environment variables, but not their values.
impl fmt::Debug for CallRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("CallRecord");
        fields.field("sandbox", &self.sandbox).field("argv", &self.argv).field("cwd", &self.cwd);
        fields.field("env", &self.env.keys()).finish()
    }
}
