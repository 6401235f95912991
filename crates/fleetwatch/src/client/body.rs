//! Reading a response body piece by piece, inflating it if it is compressed.

use std::io::Write;

use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use http::{
    Response,
    header::{CONTENT_ENCODING, CONTENT_TYPE},
};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use tokio_util::sync::CancellationToken;

use crate::{
    BoxError, Cause, Error, Result, protobuf,
    wire::frame::{MAX_OBJECT_BYTES, too_large},
};

/// The body of an answer, from a connection or from a service.
pub(super) type ResponseBody = UnsyncBoxBody<Bytes, BoxError>;

/// The connection failed after the request may have reached the server.
pub(super) fn broken(error: impl Into<BoxError>) -> Error {
    Error::caused_by(Cause::Unreachable, "the connection broke", error)
        .with(|details| details.in_doubt = true)
}

pub(crate) struct BodyReader {
    body: ResponseBody,
    gzip: Option<Box<MultiGzDecoder<Vec<u8>>>>,
    compressed: Bytes,
    pub is_protobuf: bool,
    /// Ends a watch cleanly, so that it resumes with newer credentials.
    pub(super) until: Option<CancellationToken>,
}

impl BodyReader {
    pub(super) fn new(response: Response<ResponseBody>) -> Self {
        let gzipped = response
            .headers()
            .get(CONTENT_ENCODING)
            .is_some_and(|encoding| encoding == "gzip");
        let gzip = gzipped.then(|| Box::new(MultiGzDecoder::new(Vec::new())));
        let is_protobuf = (response.headers().get(CONTENT_TYPE)).is_some_and(|media| {
            media
                .as_bytes()
                .starts_with(protobuf::MEDIA_TYPE.as_bytes())
        });
        Self {
            body: response.into_body(),
            gzip,
            is_protobuf,
            compressed: Bytes::new(),
            until: None,
        }
    }

    pub fn is_compressed(&self) -> bool {
        self.gzip.is_some()
    }

    /// The next piece, or `None` at a clean end. Safe to cancel.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        loop {
            if let Some(gzip) = self.gzip.as_mut().filter(|_| !self.compressed.is_empty()) {
                // Deflate expands at most a thousandfold, so small bites bound the memory.
                let bite = self.compressed.split_to(self.compressed.len().min(4096));
                gzip.write_all(&bite)
                    .and_then(|()| gzip.flush())
                    .map_err(|error| {
                        Error::caused_by(Cause::Undecodable, "the reply is not valid gzip", error)
                    })?;
                return Ok(Some(std::mem::take(gzip.get_mut()).into()));
            }
            let frame = match &self.until {
                Some(until) => until.run_until_cancelled(self.body.frame()).await.flatten(),
                None => self.body.frame().await,
            };
            let Some(frame) = frame else { return Ok(None) };
            match frame.map_err(broken)?.into_data() {
                Ok(data) if self.gzip.is_some() => self.compressed = data,
                Ok(data) => return Ok(Some(data)),
                Err(_trailers) => {}
            }
        }
    }

    pub(super) async fn read_to_end(mut self) -> Result<Vec<u8>> {
        let mut all = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if all.len() + chunk.len() > MAX_OBJECT_BYTES {
                return Err(too_large());
            }
            all.extend_from_slice(&chunk);
        }
        Ok(all)
    }
}
