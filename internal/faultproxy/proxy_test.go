package faultproxy_test

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tiercache/tiercache/internal/faultproxy"
)

const (
	patience = 10 * time.Second
	silence  = 50 * time.Millisecond
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// startEcho returns a proxy to a server that reports each line and sends it back.
func startEcho(t *testing.T) (*faultproxy.Proxy, <-chan string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	received := make(chan string, 16)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					received <- lines.Text()
					fmt.Fprintln(conn, lines.Text())
				}
			}()
		}
	}()
	proxy, err := faultproxy.Start(listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(proxy.Close)
	return proxy, received
}

func dial(t *testing.T, proxy *faultproxy.Proxy) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", proxy.Addr())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func readLine(conn net.Conn, wait time.Duration) (line string, err error) {
	_ = conn.SetReadDeadline(time.Now().Add(wait))
	_, err = fmt.Fscanln(conn, &line)
	return line, err
}

func wantLine(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	if got, err := readLine(conn, patience); got != want || err != nil {
		t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

func wantSilence(t *testing.T, conn net.Conn) {
	t.Helper()
	if got, err := readLine(conn, silence); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read %q, %v; want silence", got, err)
	}
}

func roundTrip(t *testing.T, conn net.Conn, received <-chan string, line string) {
	t.Helper()
	fmt.Fprintln(conn, line)
	wantLine(t, conn, line)
	if got := <-received; got != line {
		t.Fatalf("the target got %q, want %q", got, line)
	}
}

func TestStalledRequestArrivesAfterItsClientLeft(t *testing.T) {
	proxy, received := startEcho(t)
	proxy.Stall()
	conn := dial(t, proxy)
	fmt.Fprintln(conn, "late")
	wantSilence(t, conn)
	conn.Close()
	if len(received) != 0 {
		t.Fatal("a request passed the stall")
	}
	proxy.Resume()
	if got := <-received; got != "late" {
		t.Fatalf("the target got %q", got)
	}
}

func TestStallRepliesLetsRequestsThrough(t *testing.T) {
	proxy, received := startEcho(t)
	conn := dial(t, proxy)
	proxy.StallReplies()
	fmt.Fprintln(conn, "one")
	<-received
	wantSilence(t, conn)
	proxy.Resume()
	wantLine(t, conn, "one")
}

func TestCutResetsOnlyExistingConnections(t *testing.T) {
	proxy, received := startEcho(t)
	conn := dial(t, proxy)
	roundTrip(t, conn, received, "before")
	proxy.Cut()
	if _, err := readLine(conn, patience); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("read after the cut: %v, want a reset", err)
	}
	roundTrip(t, dial(t, proxy), received, "after")
}

func TestRefuseResetsOnlyNewConnections(t *testing.T) {
	proxy, received := startEcho(t)
	old := dial(t, proxy)
	roundTrip(t, old, received, "before")
	proxy.Refuse()
	conn, err := net.Dial("tcp", proxy.Addr())
	if err == nil {
		defer conn.Close()
		_, err = readLine(conn, patience)
	}
	if !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("a new connection got %v, want a reset", err)
	}
	roundTrip(t, old, received, "during")
	proxy.Accept()
	roundTrip(t, dial(t, proxy), received, "after")
}

func TestDelayLengthensTheRoundTrip(t *testing.T) {
	proxy, received := startEcho(t)
	proxy.Delay(silence)
	start := time.Now()
	roundTrip(t, dial(t, proxy), received, "slow")
	if took := time.Since(start); took < silence {
		t.Fatalf("a round trip took %v, want at least %v", took, silence)
	}
}

func TestNewConnectionOvertakesAHeldOne(t *testing.T) {
	proxy, received := startEcho(t)
	old := dial(t, proxy)
	roundTrip(t, old, received, "hello")
	release := proxy.HoldExisting()
	fmt.Fprintln(old, "first")
	wantSilence(t, old)
	old.Close()
	roundTrip(t, dial(t, proxy), received, "second")
	release()
	if got := <-received; got != "first" {
		t.Fatalf("the target got %q after the release", got)
	}
}
