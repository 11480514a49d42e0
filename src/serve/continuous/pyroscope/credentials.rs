//! Keeps the `Authorization` header out of the log.
//!
//! At the `trace` level ureq logs every byte of a request. So ureq is given a row of asterisks as
//! long as the header's value, and our transport writes the real value over them, after the logging
//! and before TLS.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::unversioned::transport::{Buffers, ConnectionDetails, Connector, NextTimeout, Transport};

use crate::{Error, ErrorKind};

#[derive(Clone)]
pub(super) struct Credentials {
    header: String,
    /// Each form in which a server might quote the credentials back.
    secrets: Vec<String>,
}

impl Credentials {
    pub fn basic(user: &str, password: &str) -> Result<Self, Error> {
        if user.contains(':') {
            let why = "the Pyroscope user has a colon: give the password by itself";
            return Err(Error::new(why).with_kind(ErrorKind::InvalidInput));
        }
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        Ok(Self { header: format!("Basic {encoded}"), secrets: vec![encoded, password.into()] })
    }

    pub fn bearer(token: &str) -> Result<Self, Error> {
        if token.contains(char::is_control) {
            let why = "the Pyroscope token has a control character: take it out";
            return Err(Error::new(why).with_kind(ErrorKind::InvalidInput));
        }
        Ok(Self { header: format!("Bearer {token}"), secrets: vec![token.into()] })
    }

    /// The placeholder that ureq is given for the header's value.
    pub fn mask(&self) -> String {
        "*".repeat(self.header.len())
    }

    /// Takes the secrets out of text that came from the server.
    pub fn redact(&self, text: String) -> String {
        let secrets = self.secrets.iter().filter(|secret| !secret.is_empty());
        secrets.fold(text, |text, secret| text.replace(secret, "[secret]"))
    }

    /// Writes the header's real value over the [mask](Self::mask) in a request's bytes.
    fn unmask(&self, output: &mut [u8]) {
        let field = format!("\r\nauthorization: {}", self.mask());
        let is_field = |window: &[u8]| window.eq_ignore_ascii_case(field.as_bytes());
        if let Some(at) = output.windows(field.len()).position(is_field) {
            let end = at + field.len();
            output[end - self.header.len()..end].copy_from_slice(self.header.as_bytes());
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

impl<T: Transport> Connector<T> for Credentials {
    type Out = Unmasking<T>;

    fn connect(
        &self,
        _: &ConnectionDetails<'_>,
        inner: Option<T>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        Ok(inner.map(|inner| Unmasking { inner, credentials: self.clone() }))
    }
}

/// A transport that calls [`Credentials::unmask`] on each request.
#[derive(Debug)]
pub(super) struct Unmasking<T> {
    inner: T,
    credentials: Credentials,
}

impl<T: Transport> Transport for Unmasking<T> {
    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        let output = &mut self.inner.buffers().output()[..amount];
        if output.starts_with(b"POST ") {
            self.credentials.unmask(output);
        }
        self.inner.transmit_output(amount, timeout)
    }

    fn buffers(&mut self) -> &mut dyn Buffers {
        self.inner.buffers()
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.inner.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        self.inner.is_open()
    }

    fn is_tls(&self) -> bool {
        self.inner.is_tls()
    }
}
