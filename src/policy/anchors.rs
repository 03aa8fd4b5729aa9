//! Narrows thousands of globs down to the few that might match a path.
//!
//! Each glob is filed under a piece of text that every match must have: at its start, at the end
//! of a component, or as a whole component. Of those it takes the least crowded.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustc_hash::FxHashMap;

use super::pattern::{Part, Pattern};

#[derive(Clone, Copy)]
enum Place {
    Start,
    End,
    Component,
}

/// Where one glob was filed, to take it out again.
pub struct Anchor(Place, Vec<u8>);

impl Anchor {
    /// For this path and all below it.
    pub fn at(path: &Path) -> Self {
        Self(Place::Start, path.as_os_str().as_bytes().to_vec())
    }
}

#[derive(Debug)]
pub struct Anchors<T> {
    filed: [FxHashMap<Vec<u8>, Vec<T>>; 3],
    /// Every length that a start, and an end, has had.
    lengths: [BTreeSet<usize>; 3],
}

impl<T> Default for Anchors<T> {
    fn default() -> Self {
        Self { filed: Default::default(), lengths: Default::default() }
    }
}

impl<T: Clone + PartialEq> Anchors<T> {
    pub fn add_glob(&mut self, glob: &Pattern, item: &T) -> Vec<Anchor> {
        let crowd = |anchors: &Self, Anchor(place, text): &Anchor| {
            (anchors.filed[*place as usize].get(text).map_or(0, Vec::len), usize::MAX - text.len())
        };
        let mut filed = Vec::new();
        for parts in glob.branches() {
            let best = choices(parts).into_iter().min_by_key(|anchor| crowd(self, anchor));
            filed.push(self.add(best.unwrap_or(Anchor(Place::Start, Vec::new())), item));
        }
        filed
    }

    pub fn add(&mut self, anchor: Anchor, item: &T) -> Anchor {
        let Anchor(place, text) = &anchor;
        self.lengths[*place as usize].insert(text.len());
        self.filed[*place as usize].entry(text.clone()).or_default().push(item.clone());
        anchor
    }

    pub fn remove(&mut self, Anchor(place, text): &Anchor, item: &T) {
        let filed = &mut self.filed[*place as usize];
        if let Some(items) = filed.get_mut(text) {
            // One item may be filed here twice, by two anchors that are removed apart.
            items.iter().position(|other| other == item).map(|at| items.swap_remove(at));
            if items.is_empty() {
                filed.remove(text);
            }
        }
    }

    /// Every item that might match the path or a directory above it, some of them twice.
    pub fn candidates<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a T> {
        let path = path.as_os_str().as_bytes();
        let lengths = |place: Place, text: &[u8]| self.lengths[place as usize].range(..=text.len());
        let starts = lengths(Place::Start, path).map(|&length| (Place::Start, &path[..length]));
        // A path may have thousands of names.
        let is_worth_splitting = self.filed[Place::End as usize..].iter().any(|it| !it.is_empty());
        let names = is_worth_splitting.then(|| path.split(|&byte| byte == b'/'));
        let within = names.into_iter().flatten().flat_map(move |name| {
            let end = move |length: &usize| (Place::End, &name[name.len() - length..]);
            lengths(Place::End, name).map(end).chain([(Place::Component, name)])
        });
        let anchors = starts.chain(within);
        anchors.filter_map(|(place, text)| self.filed[place as usize].get(text)).flatten()
    }
}

fn choices(parts: &[Part]) -> Vec<Anchor> {
    let literal = |part: &Part| part.literal().map(|name| name.as_bytes().to_vec());
    let mut start: Vec<Vec<u8>> = parts.iter().map_while(literal).collect();
    if let Some(Part::Name(name)) = parts.get(start.len()) {
        start.push(name.affixes().0.to_vec());
    }
    let mut choices = vec![Anchor(Place::Start, start.join(&b'/'))];
    if let Some(Part::Name(name)) = parts.last() {
        choices.push(Anchor(Place::End, name.affixes().1.to_vec()));
    }
    choices.extend(parts.iter().filter_map(literal).map(|name| Anchor(Place::Component, name)));
    choices.retain(|Anchor(_, text)| !text.is_empty());
    choices
}
