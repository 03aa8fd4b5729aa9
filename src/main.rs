fn main() -> std::process::ExitCode {
    walguard::main()
}
