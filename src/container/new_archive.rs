//! Writes a folder as a new archive whose bytes depend only on its names, contents and executable bits.
//!
//! The archive is compressed in pieces, side by side. A large file begins and ends a piece, so the archives of several
//! folders that share the file can share its pieces too.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::DeflateEncoder;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::{Codec, folder, stream};
use crate::gpu::bundle::write::Zstd;
use crate::support::progress::Progress;
use crate::support::span::{Span, Tap};
use crate::support::threads::Threads;
use crate::support::{atomic, os};

/// A file of this size has pieces of its own.
const LARGE_FILE: u64 = 1 << 20;
/// Four times zstd's window at level 19, so that a cut costs little.
const PIECE_SIZE: u64 = 32 << 20;
const TAR_BLOCK: u64 = 512;
/// Deflate, with no name, date or system.
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// A last block of deflate that holds nothing.
const END_OF_DEFLATE: [u8; 2] = [3, 0];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ArchiveFormat {
    Tar(Codec),
    Zip,
}

pub struct ArchiveWriter<'a> {
    pub format: ArchiveFormat,
    /// Its level also serves deflate and xz, as far as they go.
    pub zstd: Zstd,
    /// The date of every member, in seconds since 1970.
    pub mtime: u64,
    /// An empty folder for the pieces.
    pub scratch: &'a Path,
    /// The pieces that have been compressed for earlier archives.
    pub pieces: Pieces,
}

#[derive(Default)]
pub struct Pieces {
    count: usize,
    /// Those of large files, by the member's name and the piece's offset in it.
    of_large_files: HashMap<(PathBuf, u64), (PathBuf, Compressed)>,
}

struct Member {
    path: PathBuf,
    name: PathBuf,
    kind: MemberKind,
    mode: u32,
    size: u64,
}

enum MemberKind {
    Folder,
    File,
    Link(PathBuf),
}

/// Some members, or in a tar a range of one large file's bytes.
struct Piece<'a> {
    members: &'a [Member],
    range: Range<u64>,
}

#[derive(Clone)]
struct Compressed {
    file: PathBuf,
    /// Of what went into it, which gzip ends with.
    checksum: crc32fast::Hasher,
    size: u64,
}

impl ArchiveWriter<'_> {
    /// Writes all that is in `root`. The folders of earlier archives must still be there, unchanged.
    pub fn write(&mut self, root: &Path, output: &mut File) -> Result<()> {
        let members = members_of(root)?;
        let progress = Progress::shown("packing", members.iter().map(|member| member.size).sum());
        if self.format == ArchiveFormat::Tar(Codec::Xz) {
            return self.write_xz(&members, output, &progress);
        }
        let pieces = cut(&members, self.format);
        let mut compressed: Vec<Compressed> = Vec::new();
        let work = |(index, piece): (usize, &Piece)| match self.earlier(piece) {
            Some(earlier) => {
                progress.advance(piece.range.end - piece.range.start);
                Ok(earlier.clone())
            }
            None => self.compress(piece, self.scratch.join((self.pieces.count + index).to_string()), &progress),
        };
        Threads::new(self.zstd.threads).for_each(pieces.iter().enumerate(), work, |done| compressed.push(done))?;
        self.pieces.count += pieces.len();
        for (piece, done) in pieces.iter().zip(&compressed) {
            if let [member] = piece.members {
                let key = (member.name.clone(), piece.range.start);
                self.pieces.of_large_files.insert(key, (member.path.clone(), done.clone()));
            }
        }
        self.join(&compressed, output)
    }

    fn earlier(&self, piece: &Piece) -> Option<&Compressed> {
        let [member] = piece.members else { return None };
        let (path, compressed) = self.pieces.of_large_files.get(&(member.name.clone(), piece.range.start))?;
        (member.size >= LARGE_FILE && same_file::is_same_file(path, &member.path).ok()?).then_some(compressed)
    }

    fn compress(&self, piece: &Piece, file: PathBuf, progress: &Progress) -> Result<Compressed> {
        let mut output = BufWriter::new(File::create(&file).with_context(|| atomic::cannot_write(&file))?);
        let (mut checksum, mut size) = (crc32fast::Hasher::new(), 0);
        let mut fill = |encoder: &mut dyn Write| {
            let mut counted = Tap::new(encoder, |chunk| {
                checksum.update(chunk);
                size += chunk.len() as u64;
                progress.advance(chunk.len() as u64);
            });
            self.write_tar(piece, &mut counted)
        };
        match self.format {
            ArchiveFormat::Zip => self.write_zip(piece.members, &mut output, progress)?,
            ArchiveFormat::Tar(Codec::Gzip) => {
                let mut encoder = DeflateEncoder::new(Vec::new(), self.deflate_level());
                fill(&mut encoder)?;
                // This ends on a whole byte and not with a last block, so that the pieces make one stream.
                output.write_all(&encoder.flush_finish()?)?;
            }
            ArchiveFormat::Tar(_) => {
                let mut encoder = self.zstd_encoder(&mut output)?;
                fill(&mut encoder)?;
                encoder.finish()?;
            }
        }
        output.flush().with_context(|| atomic::cannot_write(&file))?;
        Ok(Compressed { file, checksum, size })
    }

    fn join(&self, pieces: &[Compressed], output: &mut File) -> Result<()> {
        let copy_all = |output: &mut File| {
            pieces.iter().try_for_each(|piece| io::copy(&mut File::open(&piece.file)?, output).map(drop))
        };
        let end_of_tar = [0; 2 * TAR_BLOCK as usize];
        match self.format {
            ArchiveFormat::Zip => {
                let mut writer = ZipWriter::new(output);
                for piece in pieces {
                    writer.merge_archive(ZipArchive::new(BufReader::new(File::open(&piece.file)?))?)?;
                }
                writer.finish()?;
            }
            ArchiveFormat::Tar(Codec::Gzip) => {
                output.write_all(&GZIP_HEADER)?;
                copy_all(output)?;
                let mut encoder = DeflateEncoder::new(Vec::new(), self.deflate_level());
                encoder.write_all(&end_of_tar)?;
                let mut checksum = crc32fast::Hasher::new();
                pieces.iter().for_each(|piece| checksum.combine(&piece.checksum));
                checksum.update(&end_of_tar);
                // The size is stored modulo 4 GiB.
                let size = pieces.iter().map(|piece| piece.size).sum::<u64>() + end_of_tar.len() as u64;
                let trailer = [checksum.finalize(), size as u32].map(u32::to_le_bytes);
                output.write_all(&[&encoder.flush_finish()?[..], &END_OF_DEFLATE, trailer.as_flattened()].concat())?;
            }
            ArchiveFormat::Tar(_) => {
                copy_all(output)?;
                let mut encoder = self.zstd_encoder(output)?;
                encoder.write_all(&end_of_tar)?;
                encoder.finish()?;
            }
        }
        Ok(())
    }

    /// As one stream, since some readers stop after the first of several. xz cuts it into blocks itself.
    fn write_xz(&self, members: &[Member], output: &mut File, progress: &Progress) -> Result<()> {
        let preset = (self.zstd.level as u32).min(stream::XZ_PRESET);
        let mut encoder = stream::xz_encoder(output, preset, liblzma::stream::Check::Crc64, self.zstd.threads)?;
        let mut counted = Tap::new(&mut encoder, |chunk| progress.advance(chunk.len() as u64));
        cut(members, self.format).iter().try_for_each(|piece| self.write_tar(piece, &mut counted))?;
        encoder.write_all(&[0; 2 * TAR_BLOCK as usize])?;
        encoder.finish()?;
        Ok(())
    }

    /// The piece's part of a tar.
    fn write_tar(&self, piece: &Piece, output: &mut dyn Write) -> Result<()> {
        for member in piece.members {
            let range = if piece.members.len() == 1 { piece.range.clone() } else { 0..member.size };
            if range.start == 0 {
                output.write_all(&self.tar_header(member).with_context(|| os::show(&member.name))?)?;
            }
            if !range.is_empty() {
                let data =
                    Span::open(&member.path).and_then(|all| all.part(range.start, range.end - range.start, "it"));
                data.with_context(|| os::show(&member.path))?.write_to(output)?;
            }
            if range.end == member.size {
                io::copy(&mut io::repeat(0).take(member.size.wrapping_neg() % TAR_BLOCK), output)?;
            }
        }
        Ok(())
    }

    /// With the blocks that a long name takes.
    fn tar_header(&self, member: &Member) -> io::Result<Vec<u8>> {
        let mut header = tar::Header::new_gnu();
        header.set_mode(member.mode);
        header.set_mtime(self.mtime);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(member.size);
        header.set_entry_type(match member.kind {
            MemberKind::Folder => tar::EntryType::Directory,
            MemberKind::File => tar::EntryType::Regular,
            MemberKind::Link(_) => tar::EntryType::Symlink,
        });
        let mut builder = tar::Builder::new(Vec::new());
        match &member.kind {
            MemberKind::Link(target) => builder.append_link(&mut header, &member.name, target)?,
            MemberKind::Folder | MemberKind::File => builder.append_data(&mut header, &member.name, io::empty())?,
        }
        Ok(builder.get_ref().clone())
    }

    fn write_zip(&self, members: &[Member], output: &mut BufWriter<File>, progress: &Progress) -> Result<()> {
        let date = time::OffsetDateTime::from_unix_timestamp(self.mtime.try_into()?)?;
        // A zip has no date before 1980.
        let date = zip::DateTime::try_from(time::PrimitiveDateTime::new(date.date(), date.time())).unwrap_or_default();
        let level = i64::from(self.deflate_level().level());
        let mut writer = ZipWriter::new(output);
        for member in members {
            member.name.to_str().with_context(|| format!("{}: a zip needs names in UTF-8", os::show(&member.name)))?;
            let name = os::slashed(&member.name);
            let options = SimpleFileOptions::default().last_modified_time(date).unix_permissions(member.mode);
            match &member.kind {
                MemberKind::Folder => writer.add_directory(name, options)?,
                MemberKind::Link(target) => writer.add_symlink(name, os::slashed(target), options)?,
                MemberKind::File => {
                    // The margin is for data that does not compress.
                    let is_huge = member.size + (member.size >> 7) >= u64::from(u32::MAX);
                    writer.start_file(name, options.compression_level(Some(level)).large_file(is_huge))?;
                    let mut counted = Tap::new(&mut writer, |chunk| progress.advance(chunk.len() as u64));
                    Span::open(&member.path)?.write_to(&mut counted)?;
                }
            }
        }
        writer.finish()?;
        Ok(())
    }

    fn deflate_level(&self) -> Compression {
        Compression::new((self.zstd.level as u32).min(Compression::best().level()))
    }

    fn zstd_encoder<W: Write>(&self, output: W) -> io::Result<zstd::Encoder<'static, W>> {
        let mut encoder = zstd::Encoder::new(output, self.zstd.level)?;
        encoder.include_checksum(true)?;
        Ok(encoder)
    }
}

fn members_of(root: &Path) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    for entry in folder::entries(root).skip(1) {
        let entry = entry?;
        let may_run = os::mode(&entry.metadata).is_none_or(|mode| mode & 0o111 != 0);
        let (kind, mode, size) = if entry.metadata.is_symlink() {
            (MemberKind::Link(fs::read_link(&entry.path)?), 0o777, 0)
        } else if entry.metadata.is_dir() {
            (MemberKind::Folder, 0o755, 0)
        } else {
            (MemberKind::File, if may_run { 0o755 } else { 0o644 }, entry.metadata.len())
        };
        members.push(Member { path: entry.path, name: entry.relative, kind, mode, size });
    }
    Ok(members)
}

/// A zip's member is never cut.
fn cut(members: &[Member], format: ArchiveFormat) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let mut rest = members;
    while let [first, ..] = rest {
        let mut size = 0;
        let fits = |member: &&Member| {
            size += member.size;
            member.size < LARGE_FILE && size <= PIECE_SIZE
        };
        let members;
        (members, rest) = rest.split_at(rest.iter().take_while(fits).count().max(1));
        if first.size <= PIECE_SIZE || format == ArchiveFormat::Zip {
            pieces.push(Piece { members, range: 0..members.iter().map(|member| member.size).sum() });
        } else {
            let starts = (0..first.size).step_by(PIECE_SIZE as usize);
            pieces.extend(starts.map(|start| Piece { members, range: start..first.size.min(start + PIECE_SIZE) }));
        }
    }
    pieces
}
