//! MongoDB.

use super::*;

fn functions() -> String {
    let own = r#"
        MORE='--wiredTigerJournalCompressor none'
        # A copy in journal/ crashes the server, guarded or not.
        LOG_COPY=WiredTigerLog.0000000001
        commit() { mongo "for n in range($1, $2 + 1): db.t.insert_one({'name': f'commit-{n}'})"; }
        holds() { mongo "for it in db.t.find(): print(it['name'])"; }
        newest_log() { ls journal/WiredTigerLog.*[0-9] | tail -1; }
        movable() { echo journal; }"#;
    [crate::profiles::mongodb::MONGODB.script, own].concat()
}

static MONGODB: Subject = Subject::new("mongodb", functions);

everyday!(MONGODB, always, long, long);
