package pgtest

import (
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
)

// EnableTLS restarts the server with a self-signed certificate for loopback, and returns the file that has it.
func (s *Server) EnableTLS() (certificateFile string) {
	s.t.Helper()
	web := httptest.NewTLSServer(nil) // only for its certificate
	web.Close()
	key, err := x509.MarshalPKCS8PrivateKey(web.TLS.Certificates[0].PrivateKey)
	must(s.t, "encode the key", err)
	data := filepath.Join(s.dir, "data")
	for name, block := range map[string]*pem.Block{
		"server.crt": {Type: "CERTIFICATE", Bytes: web.Certificate().Raw}, "server.key": {Type: "PRIVATE KEY", Bytes: key},
	} {
		must(s.t, "write "+name, os.WriteFile(filepath.Join(data, name), pem.EncodeToMemory(block), 0o600))
		_, err := handOver(filepath.Join(data, name))
		must(s.t, "hand over "+name, err)
	}
	s.Restart("ssl=on")
	return filepath.Join(data, "server.crt")
}
