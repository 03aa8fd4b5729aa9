//! NFS 4.2, from a server in the same guest.

use super::Machine;

const AS: &str = "as() { setpriv --reuid $1 --regid $1 --groups 2000 sh -ec \"$2\"; }; cd /";

fn export(machine: &mut Machine, name: &str, squash: &str) {
    let script = format!(
        "install -d -o 1000 -g 2000 -m 775 /srv/{name} /mnt/{name}
         echo '/srv/{name} 127.0.0.1(rw,no_subtree_check,{squash})' >>/etc/exports
         printf '[nfsd]\\ngrace-time=10\\nlease-time=10\\n' >/etc/nfs.conf
         systemctl start nfs-server; exportfs -r
         mount -t nfs -o vers=4.2 127.0.0.1:/srv/{name} /mnt/{name}"
    );
    machine.sh(&script).ok();
}

/// The owner, root, and a third user who may write by a supplementary group alone.
pub fn serves_every_user(machine: &mut Machine) {
    export(machine, "open", "no_root_squash");
    machine.sh("walguard mount /mnt/open; walguard doctor /mnt/open").ok();
    for (user, operator) in [(1000, 1000), (0, 0), (1001, 0)] {
        let script = format!(
            "{AS}; as {user} 'cd /mnt/open; mkdir {user}; for n in 1 2 3; do echo $n >{user}/$n; done'
             as {operator} 'walguard lease take /mnt/open {user}/[123] --kind archive --ttl 1h >/dev/null'
             as {user} 'cd /mnt/open/{user}; exec 3<1 4<2; rm 1; echo new >new; mv new 2; : >3'
             walguard check /mnt/open >/dev/null && exit 1
             as {operator} 'walguard restore /mnt/open --unsafe --replace >&2; walguard check /mnt/open >&2'
             as {user} 'cd /mnt/open/{user}; cat 1 2 3; stat -c %u 1 2 3 | uniq'"
        );
        assert_eq!(machine.sh(&script).ok(), format!("1\n2\n3\n{user}"));
    }
    machine.sh("walguard unmount /mnt/open").ok();
}

pub fn says_what_to_do_about_root_squash(machine: &mut Machine) {
    export(machine, "squashed", "root_squash");
    machine.sh("useradd --uid 1000 --create-home owner; install -d -o owner /srv/local").ok();
    for (mode, point) in [(700, "/srv/local"), (755, "/mnt/squashed")] {
        machine.sh(&format!("runuser -u owner -- chmod {mode} /mnt/squashed")).ok();
        machine.sh("walguard doctor /mnt/squashed").exits(1).says("squashes root");
        let refusal = machine.sh("walguard mount /mnt/squashed");
        let advice = refusal.exits(1).stderr.split('`').nth(1).unwrap().replace("LOCAL", point);
        let accident = format!(
            "cd {point}; echo {mode} >log; exec 3>>log; rm log; exec 3>&-; walguard restore . --unsafe >&2; cat log
             cd /; walguard unmount {point} >&2"
        );
        let script = format!("cd /; {advice} >&2; runuser -u owner -- sh -ec '{accident}'");
        assert_eq!(machine.sh(&script).ok(), mode.to_string());
    }
    machine.sh("mkdir -p /srv/squashed/private/wal; chmod 700 /srv/squashed/private").ok();
    machine.sh("walguard mount /mnt/squashed/private/wal").exits(1).says("squashes it");
}

/// Each client has a network namespace and a name of its own, and so its own caches and locks.
const CLIENTS: &str = r#"
    on() { n=$1; shift; nsenter --net=/run/netns/db$n unshare --uts sh -ec "hostname db$n; DIR=/mnt/db$n; $*"; }
    eventually() { for _ in {1..120}; do "$@" && return; sleep 0.5; done; return 1; }
"#;

pub fn is_shared_by_two_clients(machine: &mut Machine) {
    let mut sh = |script: &str| machine.sh(&format!("{CLIENTS}{script}"));
    sh(r#"mkdir /srv/archive; echo '/srv/archive 10.9.0.0/16(rw,no_subtree_check,no_root_squash)' >>/etc/exports; exportfs -r
        ip address add 10.9.9.9/32 dev lo
        systemd-run --quiet etcd --data-dir /run/etcd --listen-client-urls http://10.9.9.9:2379 --advertise-client-urls http://10.9.9.9:2379
        for n in 1 2; do
            ip netns add db$n; ip link add db$n type veth peer eth0 netns db$n
            ip address add 10.9.$n.1/24 dev db$n; ip link set db$n up; mkdir /mnt/db$n
            on $n "ip address add 10.9.$n.2/24 dev eth0; ip link set eth0 up; ip route add default via 10.9.$n.1"
        done
        printf '[cluster]\netcd = "http://10.9.9.9:2379"\n' >/etc/archive.toml
        eventually bash -c ': >/dev/tcp/10.9.9.9/2379' 2>/dev/null"#)
    .ok();

    sh("on 1 'mount -t nfs 10.9.9.9:/srv/archive $DIR; walguard mount $DIR --policy /etc/archive.toml'").exits(0).says("caches names");
    let doctor = sh("on 1 'walguard doctor $DIR'");
    let advice = doctor.exits(1).stdout.split_once("mount it with ").unwrap().1;
    let options = advice.split_once(", and").unwrap().0;
    sh(&format!(
        "on 1 'walguard unmount $DIR; umount $DIR'
         for n in 1 2; do on $n 'mount -t nfs -o {options} 10.9.9.9:/srv/archive $DIR; walguard mount $DIR --policy /etc/archive.toml'; done
         eventually on 2 'walguard doctor $DIR >/dev/null'"
    ))
    .ok();
    assert_eq!(
        sh("grep -c '^name: \"Linux NFSv4.2 db[12]\"' <(cat /proc/fs/nfsd/clients/*/info)").ok(),
        "2"
    );

    let accident = "exec 7>>/mnt/db1/log; echo before >&7; sync /mnt/db1/log
        on 1 'walguard lease take $DIR log --kind recovery --ttl 1h >&2' 7>&-
        on 2 'rm $DIR/log' 7>&-; echo between >&7; test ! -e /mnt/db1/log
        on 1 'walguard list $DIR --unsafe --json | jq -r \".[] | .host, .leases[0]\"; walguard restore $DIR --unsafe >&2' 7>&-
        echo after >&7; exec 7>&-; cat /mnt/db2/log; on 2 'walguard check $DIR >&2'";
    assert_eq!(sh(accident).ok(), "db2\nwhile_open\nbefore\nbetween\nafter");

    sh("sed -i '1i quarantine.keep_routine = \"1s\"' /etc/archive.toml; for n in 1 2; do on $n 'walguard reload $DIR'; done
        mkdir -p /mnt/db1/old/wal; touch /mnt/db1/old/wal/{1,2,3}; rm -r /mnt/db2/old
        eventually sh -c 'test -z \"$(find /srv/archive/.quarantine/routine /srv/archive/.quarantine/staging -mindepth 1)\"'
        on 1 'walguard unmount $DIR; ! walguard cluster leave $DIR'; on 2 'walguard unmount $DIR; walguard cluster leave $DIR'")
    .exits(0)
    .says("unmount first on db2");
}
