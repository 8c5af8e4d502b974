//! TLS for the replication connection, with the meaning that libpq gives each `sslmode`.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use txtrail_runtime::postgres::{Address, Host, SslMode};
use txtrail_runtime::{Error, Result};

fn failed(error: impl std::fmt::Display) -> Error {
    Error::stop(format!("TLS: {error}")).help("check sslmode, sslrootcert, sslcert and sslkey in the url")
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(failed)
}

pub async fn upgrade(socket: TcpStream, address: &Address, host: &Host) -> Result<TlsStream<TcpStream>> {
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let builder = builder
        .with_safe_default_protocol_versions()
        .map_err(failed)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::new(address)?));
    let config = match (&address.ssl_cert, &address.ssl_key) {
        (Some(certificate), Some(key)) => builder
            .with_client_auth_cert(certificates(certificate)?, PrivateKeyDer::from_pem_file(key).map_err(failed)?)
            .map_err(failed)?,
        _ => builder.with_no_client_auth(),
    };
    let name = ServerName::try_from(host.name.clone()).map_err(failed)?;
    TlsConnector::from(Arc::new(config)).connect(name, socket).await.map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => failed(error),
        _ => Error::transient(format!("TLS: {error}")),
    })
}

#[derive(Debug)]
struct Verifier {
    /// None: any certificate will do.
    chain: Option<Arc<WebPkiServerVerifier>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(address: &Address) -> Result<Self> {
        let mut chain = None;
        if matches!(address.ssl_mode, SslMode::VerifyCa | SslMode::VerifyFull) {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(match &address.ssl_root_cert {
                Some(path) => certificates(path)?,
                None => rustls_native_certs::load_native_certs().certs,
            });
            chain = Some(
                WebPkiServerVerifier::builder_with_provider(Arc::new(roots), Arc::new(aws_lc_rs::default_provider()))
                    .build()
                    .map_err(failed)?,
            );
        }
        let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
        Ok(Self { chain, checks_name: matches!(address.ssl_mode, SslMode::VerifyFull), algorithms })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.chain.as_ref().map(|chain| chain.verify_server_cert(certificate, intermediates, name, ocsp, now)) {
            Some(Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            ))) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            verdict => verdict.unwrap_or(Ok(ServerCertVerified::assertion())),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
