//! The stream of lines that a command answers with.

use std::io;

use serde::{Deserialize, Serialize};

use crate::error::{Cannot, Result};

/// One line of an answer. An error takes the place of the last.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line<Item, Done> {
    /// How many items are coming, for a progress bar.
    Total(u64),
    Item(Item),
    Done(Done),
    Error(crate::error::Error),
}

/// Where an answer goes. It may block, so no lock is held while it is written to.
pub struct Answer<'a>(pub &'a mut dyn FnMut(&[u8]) -> io::Result<()>);

impl Answer<'_> {
    fn send<I: Serialize, D: Serialize>(&mut self, line: Line<I, D>) -> Result<()> {
        serde_json::to_vec(&line)
            .map_err(io::Error::from)
            .and_then(|bytes| (self.0)(&bytes))
            .cannot("answer")
    }

    pub(super) fn total(&mut self, items: usize) -> Result<()> {
        self.send(Line::<(), ()>::Total(items as u64))
    }

    pub(super) fn item(&mut self, item: impl Serialize) -> Result<()> {
        self.send(Line::<_, ()>::Item(item))
    }

    pub fn finish(&mut self, result: Result<impl Serialize>) -> Result<()> {
        self.send(result.map_or_else(Line::<(), _>::Error, Line::Done))
    }
}
