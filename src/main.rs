fn main() -> std::process::ExitCode {
    gpu_scaler::run()
}
