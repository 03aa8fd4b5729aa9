//! What real servers have around a guard: other users, namespaces, containers and filesystems.

mod backups;
mod containers;
mod filesystems;
mod hung_mounts;
mod lease_run;
mod namespaces;
mod sidecars;
mod users;
