//! `stackrec completions`: prints a shell's completion script.

use clap::Args;
use clap_complete::Shell;

use crate::failure::Result;
use crate::output;

#[derive(Args)]
pub struct Completions {
    /// The shell that will read the script
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut stackrec: clap::Command) -> Result {
        // The generator panics if its writer fails, as a closed pipe does.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut stackrec, "stackrec", &mut script);
        output::print(|out| out.write_all(&script))
    }
}
