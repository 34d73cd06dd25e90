//! A real Remote Execution server on loopback, whose worker has the compilers and none of the client's files.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};

use crate::support::{Dir, eventually};

/// It has variables that would change the code, and programs in `cas/bin` come first. Whatever it starts ends with it.
const START: &str = r#"mkdir -p cas; exec unshare --pid --fork --kill-child bash -euc '
    mount -t proc proc /proc
    mount --bind cas /mnt
    eval "$SPOIL"
    cd /
    for hidden in /tmp /usr/include /usr/lib/llvm-*/lib/clang "$REPO" "$T"; do mount --mkdir -t tmpfs none "$hidden"; done
    env -i PATH=/mnt/bin:/usr/bin BUILDBOX_STAGER=copy-or-link CCC_OVERRIDE_OPTIONS=+-O0 SOURCE_DATE_EPOCH=1 timeout 3000 \
        buildbox-casd --bind=127.0.0.1:$PORT --buildbox-run=/usr/bin/buildbox-run-hosttools --jobs=2 \
        --quota-high=2G --reserved=100M /mnt &>/tmp/log
    exit'"#;

pub struct Server {
    process: Child,
}

/// A folder in the ROCm 7 tree, in which recc is set up for a server that is running.
pub fn with_server() -> (Dir, Server) {
    let mut dir = Dir::in_rocm_7();
    let server = Server::start(&mut dir, "");
    (dir, server)
}

impl Server {
    /// Its store is `cas`. `spoil` runs first, and changes only what the server sees.
    pub fn start(dir: &mut Dir, spoil: &str) -> Server {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        dir.set("RECC_SERVER", format!("http://{address}"));
        let mut command = dir.command(START);
        command.env("PORT", address.port().to_string()).env("SPOIL", spoil);
        let mut server = Server { process: command.stdout(Stdio::null()).spawn().unwrap() };
        eventually("the server listens", || {
            assert_eq!(server.process.try_wait().unwrap(), None, "the server has ended");
            TcpStream::connect(address).is_ok()
        });
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Sets recc up for a server that takes connections and never answers.
pub fn stalled(dir: &mut Dir) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    dir.set("RECC_SERVER", format!("http://{}", listener.local_addr().unwrap()));
    listener
}
