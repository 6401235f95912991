//! Reading a socket in large batches. TLS asks for 4 KiB at a time, and each system call costs more
//! than decrypting that much.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf},
    net::TcpStream,
};

use crate::object::PooledBuffer;

const BATCH: usize = 64 << 10;

/// Holds a buffer only while data flows, so that an idle connection costs nothing.
pub(super) struct BatchedSocket {
    socket: TcpStream,
    batch: PooledBuffer,
    used: usize,
}

impl BatchedSocket {
    pub fn new(socket: TcpStream) -> Self {
        Self {
            socket,
            batch: PooledBuffer::default(),
            used: 0,
        }
    }
}

impl AsyncRead for BatchedSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self {
            socket,
            batch,
            used,
        } = self.get_mut();
        if *used == batch.len() {
            (*batch, *used) = (PooledBuffer::default(), 0);
            ready!(socket.poll_read_ready(cx))?;
            let mut buffer = PooledBuffer::take();
            buffer.reserve_exact(BATCH);
            ready!(std::pin::pin!(socket.read_buf(&mut *buffer)).poll(cx))?;
            *batch = buffer;
        }
        let length = out.remaining().min(batch.len() - *used);
        out.put_slice(&batch[*used..*used + length]);
        *used += length;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for BatchedSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
