//! Copies what a file has besides its content: its owner, mode, extended attributes and date.

use std::fs::{File, Metadata};
use std::path::Path;
use std::{fmt, io};

use filetime::FileTime;

pub use self::system::{copy_node, is_signed, link_count, make_own_folder};

/// What a copy could not be given. It is shown as a noun.
#[derive(Clone, PartialEq)]
#[cfg_attr(not(unix), allow(dead_code))]
pub enum LostAttribute {
    Owner,
    /// The setuid or setgid bit, which would have lent another user's rights than before.
    SetId,
    ExtendedAttribute(String),
}

/// Gives an open file the owner, mode and extended attributes of `original`, as far as this user may.
pub fn copy(original: &Path, metadata: &Metadata, file: &File) -> io::Result<Vec<LostAttribute>> {
    system::copy(original, metadata, file)
}

/// Gives a folder all that `original` has.
pub fn copy_to_folder(original: &Path, metadata: &Metadata, folder: &Path) -> io::Result<Vec<LostAttribute>> {
    copy_date(metadata, folder)?;
    if cfg!(unix) { copy(original, metadata, &File::open(folder)?) } else { Ok(Vec::new()) }
}

/// Gives a file, folder or link the dates in `metadata`.
pub fn copy_date(metadata: &Metadata, path: &Path) -> io::Result<()> {
    let modified = FileTime::from_last_modification_time(metadata);
    filetime::set_symlink_file_times(path, FileTime::from_last_access_time(metadata), modified)
}

impl fmt::Display for LostAttribute {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            LostAttribute::Owner => out.write_str("owner or group"),
            LostAttribute::SetId => out.write_str("setuid or setgid bit"),
            LostAttribute::ExtendedAttribute(name) => write!(out, "extended attribute {name}"),
        }
    }
}

#[cfg(unix)]
mod system {
    use std::ffi::OsString;
    use std::fs::{self, DirBuilder, File, Metadata, Permissions};
    use std::io;
    use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown, lchown, symlink};
    use std::path::Path;

    use xattr::FileExt;

    use super::LostAttribute;
    use crate::support::os;

    const SET_USER: u32 = 0o4000;
    const SET_GROUP: u32 = 0o2000;
    /// The attributes in which Linux keeps a signature or hash of the content.
    const SIGNATURES: [&str; 2] = ["security.ima", "security.evm"];
    /// The attributes that a new file inherits from its folder, and that would give others access to it.
    const ACCESS_LISTS: [&str; 2] = ["system.posix_acl_access", "system.posix_acl_default"];

    /// The order matters: a new owner clears setuid and capabilities, and a read-only mode forbids attributes.
    pub fn copy(original: &Path, metadata: &Metadata, file: &File) -> io::Result<Vec<LostAttribute>> {
        let mut losses = Vec::new();
        if fchown(file, Some(metadata.uid()), Some(metadata.gid())).is_err() {
            // An ordinary user can still choose among their own groups. What was kept is checked below.
            let _ = fchown(file, None, Some(metadata.gid()));
        }
        let now = file.metadata()?;
        let mut mode = metadata.mode();
        for (is_kept, set_id) in [(now.uid() == metadata.uid(), SET_USER), (now.gid() == metadata.gid(), SET_GROUP)] {
            if !is_kept {
                losses.push(if mode & set_id != 0 && metadata.is_file() {
                    LostAttribute::SetId
                } else {
                    LostAttribute::Owner
                });
                mode &= !set_id;
            }
        }
        for name in ACCESS_LISTS {
            // It fails if there is none.
            let _ = file.remove_xattr(name);
        }
        for name in names(original).into_iter().filter(|name| !SIGNATURES.iter().any(|other| name == other)) {
            let value = xattr::get(original, &name)?;
            if file.get_xattr(&name).ok().flatten() != value
                && file.set_xattr(&name, &value.unwrap_or_default()).is_err()
            {
                losses.push(LostAttribute::ExtendedAttribute(os::show(&name)));
            }
        }
        file.set_permissions(Permissions::from_mode(mode))?;
        losses.dedup();
        Ok(losses)
    }

    /// The names of a file's extended attributes; none on a file system that has no such thing.
    fn names(path: &Path) -> Vec<OsString> {
        xattr::list(path).into_iter().flatten().collect()
    }

    /// Whether an extended attribute holds a signature of the file's content. A copy does not get it.
    pub fn is_signed(path: &Path) -> bool {
        // The first byte tells a signature from a mere hash, which the kernel renews.
        xattr::get(path, SIGNATURES[0]).is_ok_and(|value| matches!(value.as_deref(), Some([3 | 6, ..])))
    }

    /// How many names a file has.
    pub fn link_count(metadata: &Metadata) -> u64 {
        metadata.nlink()
    }

    /// Makes a folder that only this user can enter, or makes one that is there writable.
    pub fn make_own_folder(path: &Path) -> io::Result<()> {
        match fs::metadata(path) {
            Ok(existing) if existing.mode() & 0o700 == 0o700 => Ok(()),
            Ok(existing) => fs::set_permissions(path, Permissions::from_mode(existing.mode() | 0o700)),
            Err(_) => DirBuilder::new().mode(0o700).create(path),
        }
    }

    /// Makes a symbolic link, pipe or device like `original`.
    pub fn copy_node(original: &Path, metadata: &Metadata, path: &Path) -> io::Result<Vec<LostAttribute>> {
        if metadata.is_symlink() {
            symlink(fs::read_link(original)?, path)?;
        } else {
            make_node(metadata, path)?;
            fs::set_permissions(path, Permissions::from_mode(metadata.mode() & 0o777))?;
        }
        super::copy_date(metadata, path)?;
        let is_owner_kept = lchown(path, Some(metadata.uid()), Some(metadata.gid())).is_ok();
        Ok(if is_owner_kept { Vec::new() } else { vec![LostAttribute::Owner] })
    }

    #[cfg(target_os = "linux")]
    fn make_node(metadata: &Metadata, path: &Path) -> io::Result<()> {
        use rustix::fs::{CWD, FileType, Mode, mknodat};
        Ok(mknodat(CWD, path, FileType::from_raw_mode(metadata.mode()), Mode::empty(), metadata.rdev())?)
    }

    #[cfg(not(target_os = "linux"))]
    fn make_node(_metadata: &Metadata, _path: &Path) -> io::Result<()> {
        Err(io::Error::other("pipes and devices are copied only on Linux; give --in-place"))
    }
}

#[cfg(not(unix))]
mod system {
    use std::fs::{self, File, Metadata};
    use std::io;
    use std::os::windows::fs::{FileTypeExt, symlink_dir, symlink_file};
    use std::path::Path;

    use super::LostAttribute;

    /// Only the read-only flag is copied. The file gets its folder's access list.
    pub fn copy(_original: &Path, metadata: &Metadata, file: &File) -> io::Result<Vec<LostAttribute>> {
        file.set_permissions(metadata.permissions())?;
        Ok(Vec::new())
    }

    pub fn is_signed(_path: &Path) -> bool {
        false
    }

    /// The standard library does not tell hard links here.
    pub fn link_count(_metadata: &Metadata) -> u64 {
        1
    }

    pub fn make_own_folder(path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    /// Makes a symbolic link like `original`.
    pub fn copy_node(original: &Path, metadata: &Metadata, path: &Path) -> io::Result<Vec<LostAttribute>> {
        let target = fs::read_link(original)?;
        if metadata.file_type().is_symlink_dir() {
            symlink_dir(target, path)?
        } else {
            symlink_file(target, path)?
        }
        Ok(Vec::new())
    }
}
