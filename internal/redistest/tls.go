package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"
)

// StartTLS is Start for a server that speaks only TLS, with a new self-signed
// certificate for 127.0.0.1 and localhost. It asks for no client certificate.
func StartTLS(t TB, extraArgs ...string) *Server {
	t.Helper()
	s := newServer(t)
	keyFile := filepath.Join(s.dir, "key.pem")
	roots := x509.NewCertPool()
	roots.AddCert(writeCertificate(t, s.CertFile(), keyFile))
	s.tlsConfig = &tls.Config{RootCAs: roots, ServerName: host}
	s.start(func() []string {
		return s.dataArgs([]string{
			"--port", "0", "--tls-port", s.port, "--tls-auth-clients", "no",
			"--tls-cert-file", s.CertFile(), "--tls-key-file", keyFile,
		}, extraArgs)
	})
	return s
}

// TLSConfig returns a client configuration that trusts a StartTLS server, and
// nil for any other.
func (s *Server) TLSConfig() *tls.Config { return s.tlsConfig.Clone() }

// CertFile returns the path of a StartTLS server's certificate, in PEM.
func (s *Server) CertFile() string { return filepath.Join(s.dir, "cert.pem") }

func writeCertificate(t TB, certFile, keyFile string) *x509.Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, "generate a key", err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, "encode the key", err)
	writePEM(t, keyFile, "PRIVATE KEY", keyDER)

	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "redistest"},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.ParseIP(host)},
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, "sign a certificate", err)
	writePEM(t, certFile, "CERTIFICATE", certDER)
	cert, err := x509.ParseCertificate(certDER)
	must(t, "parse the certificate", err)
	return cert
}

func writePEM(t TB, path, kind string, der []byte) {
	t.Helper()
	must(t, "write "+path, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
}
