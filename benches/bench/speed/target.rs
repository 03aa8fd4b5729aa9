//! The directories that are compared, all on one filesystem.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::postgres::{Server, Template};
use crate::guard::Guard;
use crate::mounts::{BINDFS, MERGERFS, Mount};
use crate::{Bench, Result, name_of};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Layer {
    Bare,
    /// A second bare directory, which shows the noise
    BareAgain,
    /// With its default policy
    Walguard,
    /// walguard with --no-spin
    NoSpin,
    /// walguard with --no-passthrough
    NoPassthrough,
    Mergerfs,
    Bindfs,
}

impl Layer {
    pub fn title(self) -> &'static str {
        match self {
            Self::Bare => "bare",
            Self::BareAgain => "bare again",
            Self::Walguard => "walguard",
            Self::NoSpin => "`--no-spin`",
            Self::NoPassthrough => "`--no-passthrough`",
            Self::Mergerfs => "mergerfs",
            Self::Bindfs => "bindfs",
        }
    }

    /// Spinning changes no request.
    pub fn shows_requests(self) -> bool {
        matches!(self, Self::Walguard | Self::NoPassthrough)
    }

    pub fn is_peer(self) -> bool {
        matches!(self, Self::Mergerfs | Self::Bindfs)
    }
}

pub struct Target {
    pub dir: PathBuf,
    // Dropped in this order: the server before the mount that it uses.
    pub server: Option<Server>,
    guard: Option<Guard>,
    _peer: Option<Mount>,
}

impl Target {
    pub fn new(bench: &Bench, layer: Layer, postgres: Option<&Template>) -> Result<Self> {
        let name = name_of(&layer);
        let dir = bench.dir(&name)?;
        let guard = |flags| Guard::mount(bench, &dir, "", flags);
        let peer =
            |options| Mount::peer(&name, options, &bench.dir(&format!("{name}-real"))?, &dir);
        let (guard, peer) = match layer {
            Layer::Bare | Layer::BareAgain => (None, None),
            Layer::Walguard => (Some(guard(&[])?), None),
            Layer::NoSpin => (Some(guard(&["--no-spin"])?), None),
            Layer::NoPassthrough => (Some(guard(&["--no-passthrough"])?), None),
            Layer::Mergerfs => (None, Some(peer(MERGERFS)?)),
            Layer::Bindfs => (None, Some(peer(BINDFS)?)),
        };
        if let (Layer::Walguard, Some(guard)) = (layer, &guard)
            && !guard.status()?.passthrough
        {
            println!("\nKernel passthrough is not available here, so walguard runs without it.");
        }
        let server = postgres.map(|template| template.start(bench, &name, &dir)).transpose()?;
        Ok(Self { dir, server, guard, _peer: peer })
    }

    /// The FUSE requests so far, by kind. Only walguard counts them.
    pub fn requests(&self) -> Result<BTreeMap<String, u64>> {
        self.guard.as_ref().map_or(Ok(BTreeMap::new()), |guard| Ok(guard.status()?.requests))
    }
}
