//! Limits on what one archive may unpack to.

use std::io::{self, Read};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};

const MAX_DEPTH: usize = 16;
const MAX_MEMBERS: u64 = 2_000_000;
/// An archive may unpack to this many bytes, and to this multiple of its own size on top.
const FREE_EXPANSION: u64 = 2 << 30;
const MAX_RATIO: u64 = 250;

/// What one file on disk may still unpack to.
pub struct Budget {
    bytes: AtomicU64,
    members: AtomicU64,
}

impl Budget {
    /// The budget for a file of this size.
    pub fn for_size(size: u64) -> Budget {
        Budget {
            bytes: AtomicU64::new(size.saturating_mul(MAX_RATIO).saturating_add(FREE_EXPANSION)),
            members: AtomicU64::new(MAX_MEMBERS),
        }
    }

    /// Pays for one more member, which unpacks to `bytes`.
    pub fn spend_on_member(&self, bytes: u64) -> Result<()> {
        ensure!(
            spend(&self.members, 1) > 0,
            "the archive has over {MAX_MEMBERS} members; unpack it and give the folder"
        );
        Ok(self.spend_bytes(bytes)?)
    }

    pub fn spend_bytes(&self, bytes: u64) -> io::Result<()> {
        if spend(&self.bytes, bytes) > 0 {
            return Ok(());
        }
        let limit = format!("{} GiB and {MAX_RATIO} times its size", FREE_EXPANSION >> 30);
        Err(io::Error::other(format!("the archive unpacks to over {limit}, like a bomb; if it is sound, unpack it")))
    }

    /// The same stream, paid for as it is read.
    pub fn meter(&self, stream: impl Read) -> impl Read {
        Metered { stream, budget: self }
    }

    pub fn is_spent(&self) -> bool {
        self.bytes.load(Relaxed) == 0 || self.members.load(Relaxed) == 0
    }

    /// Refuses a file that lies inside this many archives, if that is too many.
    pub fn check_depth(depth: usize) -> Result<()> {
        ensure!(
            depth < MAX_DEPTH,
            "at offset 0x0: archives are nested over {MAX_DEPTH} deep; unpack them and give the folder"
        );
        Ok(())
    }
}

/// Lowers a balance, and returns what is left of it.
fn spend(balance: &AtomicU64, amount: u64) -> u64 {
    balance.update(Relaxed, Relaxed, |left| left.saturating_sub(amount)).saturating_sub(amount)
}

/// A stream that is paid for as it is read.
struct Metered<'a, R> {
    stream: R,
    budget: &'a Budget,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.budget.spend_bytes(count as u64)?;
        Ok(count)
    }
}
