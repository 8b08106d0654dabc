//! A file that arrives in pieces and appears all at once.

use std::io::Write;

use crate::batch::Step;
use crate::error::{Result, on};
use crate::journal::Journal;
use crate::{SandboxPath, Workspace, WriteFs, WriteOptions};

/// A write in progress. Dropping it leaves the file as it was.
pub struct Upload<F: WriteFs> {
    workspace: Workspace<F>,
    path: SandboxPath,
    options: WriteOptions,
    scratch: Option<SandboxPath>,
    file: Box<dyn Write + Send>,
}

impl<F: WriteFs + Clone> Workspace<F> {
    /// Starts a write, failing at once if the path cannot take one.
    pub fn upload(&self, path: &SandboxPath, options: WriteOptions) -> Result<Upload<F>> {
        on(path, || {
            let (target, _) = self.write_target(path, options.mode)?;
            // Parents are made only at the end, so wait in the nearest folder that exists.
            let beside = target.missing_parents.first().unwrap_or(&target.path);
            let (scratch, file) = self.scratch(beside, |name| self.fs.create_file(name, 0o600))?;
            let (workspace, path) = (self.clone(), path.clone());
            Ok(Upload { workspace, path, options, scratch: Some(scratch), file })
        })
    }
}

impl<F: WriteFs> Upload<F> {
    /// Adds bytes.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        on(&self.path, || Ok(self.file.write_all(bytes)?))
    }

    /// Puts the file in place.
    pub fn finish(mut self) -> Result<()> {
        let Some(scratch) = &self.scratch else { return Ok(()) };
        let workspace = &self.workspace;
        on(&self.path, || {
            self.file.flush()?;
            // A file that is still open for writing cannot be executed.
            self.file = Box::new(std::io::sink());
            let _lock = workspace.lock();
            if let Some(expect) = &self.options.expect {
                workspace.check_condition(&self.path, expect)?;
            }
            let (target, mode) = workspace.write_target(&self.path, self.options.mode)?;
            workspace.fs.set_mode(scratch, mode)?;
            let mut journal = Journal::new(workspace);
            journal.create_dirs(&target.missing_parents)?;
            workspace.install(scratch, &target, Step::Last, &mut journal)?;
            journal.commit();
            Ok(())
        })?;
        self.scratch = None;
        Ok(())
    }
}

impl<F: WriteFs> Drop for Upload<F> {
    fn drop(&mut self) {
        if let Some(scratch) = &self.scratch {
            let _ = self.workspace.fs.remove_file(scratch);
        }
    }
}
