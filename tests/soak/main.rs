//! The soak command.

fn main() -> std::process::ExitCode {
    postern_soak::main()
}
