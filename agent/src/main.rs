//! The `covey` binary: the command line, and the drivers around the core in `covey-shared`.

mod cli;
mod deltas;
mod disk;
mod engine;
mod files;
mod mqtt;
mod operator;
mod peers;
mod random;
mod resources;
mod run;
mod settings;
#[cfg(test)]
mod stored_formats;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let command = cli::Cli::parse();
    let outcome =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Into::into).and_then(
            |runtime| {
                let outcome = runtime.block_on(command.run());
                // The built-in broker never ends by itself.
                runtime.shutdown_background();
                outcome
            },
        );
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<cli::ReaderGone>() => ExitCode::SUCCESS,
        Err(error) => {
            let cli::Exit(code, error) = error.downcast().unwrap_or_else(|error| cli::Exit(1, Some(error)));
            error.into_iter().for_each(|error| cli::report(format_args!("error: {error:#}")));
            ExitCode::from(code)
        }
    }
}
