//! What etcd and ZooKeeper share: logs that a later snapshot makes obsolete.
