use std::net::SocketAddr;
use std::process::ExitCode;

use super::mount::parse_address;
use super::output::Output;
use crate::daemon::metrics;
use crate::error::{Cannot, Result};

/// Print or serve the Prometheus metrics of every guard on this host
///
/// Each series has its guard's directory as the label `dir`. A guard that should run and does not,
/// or that does not answer, has `walguard_up` at 0.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  walguard metrics\n  walguard metrics --listen 127.0.0.1:9477")]
pub struct Args {
    /// Serve them at /metrics on this address, until stopped
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
}

impl Args {
    pub fn run(self, out: &mut Output) -> Result<ExitCode> {
        match self.listen {
            None => out.line(metrics::of_host()?.trim_end()),
            Some(address) => {
                let listener = metrics::listen(address)?;
                let address = listener.local_addr().cannot("listen")?;
                out.line(format_args!("the metrics are at http://{address}/metrics"));
                out.flush();
                metrics::serve(listener, metrics::of_host).cannot("serve the metrics")?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
