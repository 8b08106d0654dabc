//! Open descriptors sent over a Unix socket, beside some bytes.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

const SPACE: usize = rustix::cmsg_space!(ScmRights(3));

/// Sends up to three descriptors with the start of `bytes`, and returns how many bytes went.
pub(super) fn send(
    socket: impl AsFd,
    bytes: &[u8],
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    Ok(sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
}

/// Receives exactly `N` descriptors and exactly enough bytes to fill `bytes`.
pub(super) fn receive<const N: usize>(
    socket: impl AsFd,
    bytes: &mut [u8],
) -> io::Result<[OwnedFd; N]> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let count =
        recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, RecvFlags::CMSG_CLOEXEC)?
            .bytes;
    let descriptors = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) if count == bytes.len() => {
            descriptors.collect()
        }
        _ => Vec::new(),
    };
    descriptors.try_into().map_err(|_| io::ErrorKind::UnexpectedEof.into())
}
