//! Loopback ports that stay ours while nothing listens on them.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
};

use tokio::net::TcpSocket;

use crate::{Result, error::Context};

pub(crate) struct Port {
    address: SocketAddr,
    /// Linux lets a server listen beside a socket that is only bound, yet hands that port to nobody else.
    /// Other systems would refuse the server, so there the port is released and can be lost in a race.
    _reservation: Option<TcpSocket>,
}

impl Port {
    pub(crate) fn reserve() -> Result<Self> {
        let socket = bind((Ipv4Addr::LOCALHOST, 0).into()).context("find a free loopback port")?;
        let address = socket.local_addr().context("find a free loopback port")?;
        Ok(Self {
            address,
            _reservation: cfg!(target_os = "linux").then_some(socket),
        })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }
}

pub(crate) fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}
