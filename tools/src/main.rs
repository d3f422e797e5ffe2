//! The `dyn-prof` command.

fn main() -> std::process::ExitCode {
    dyn_prof_tools::run(std::env::args_os()).into()
}
