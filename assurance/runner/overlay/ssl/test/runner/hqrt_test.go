// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

package runner

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net"
	"reflect"
	"slices"
	"sync"
	"testing"
)

// TestHQRTKeySchedule has the vectors that are printed under H6.
func TestHQRTKeySchedule(t *testing.T) {
	fill := func(value byte, n int) []byte { return bytes.Repeat([]byte{value}, n) }
	check := func(name string, got []byte, want string) {
		if hex.EncodeToString(got) != want {
			t.Errorf("%s is %x, wanted %s", name, got, want)
		}
	}
	handshakeSecret := func(hash crypto.Hash, psk []byte) []byte {
		c := Conn{config: new(Config), hqrt: hqrtState{mode: hqrtModeKEM, group: CurveX25519MLKEM768}}
		schedule := newFinishedHash(version{VersionTLS13}, hash)
		schedule.addEntropy(psk)
		schedule.nextSecret()
		schedule.addEntropy(c.hqrtHandshakeInput(hash, fill(1, 32), slices.Concat(fill(3, 32), fill(2, 32))))
		return schedule.secret
	}
	psk := func(wire, suiteID uint16, ticketSecret []byte) []byte {
		suite := cipherSuiteFromID(suiteID)
		c := Conn{config: new(Config), vers: version{wire}, resumptionSecret: fill(4, suite.hash().Size())}
		return c.hqrtTicketPSK(suite, []byte{0}, ticketSecret)
	}
	const sha256, sha384 = TLS_AES_128_GCM_SHA256, TLS_AES_256_GCM_SHA384

	check("HIKM", hqrtHIKM(crypto.SHA256, fill(1, 32), fill(2, 32), fill(3, 32)), "c5b226247d2cecc0acbbcf4f839e9c5a05595eef73cee6ac4a74b99a8cdae0d6")
	check("HS", handshakeSecret(crypto.SHA256, fill(0, 32)), "bc8029c2c154a5afedeebe93fc54cdb081700898c5016a27523853366c7dfcf8")
	check("HRMS", hqrtHRMS(crypto.SHA256, []byte{0}, fill(4, 32), fill(5, 32)), "e15408c220270936fc87e17b0dea02e5fa9ec83da699036b085cfc1f27910bf8")
	check("PSK", psk(VersionTLS13, sha256, fill(5, 32)), "99817449a91dd464d55532c18d0585b9261d04b988eb8b116c7f8a7998edd3a4")
	check("PSK in DTLS", psk(VersionDTLS13, sha256, fill(5, 32)), "07caf7e848066945ca13293cd85b6f82394eb651894802790a1435d7acf6b421")
	check("HRMS without ss_T", hqrtHRMS(crypto.SHA256, []byte{0}, fill(4, 32), nil), "81625a634c0adea16a87d5ff215d3ae171c1314dbd9663f1a5bc4503d57cb4db")
	check("PSK without ss_T", psk(VersionTLS13, sha256, nil), "3e61cb675e385f601a6e6cd521c33c27e584230dfa1c49a04fd1864bdeee143e")
	check("PSK without ss_T in DTLS", psk(VersionDTLS13, sha256, nil), "11aae16b7570de8f29e8d5ea9d023f6d7dbdc3b4f1ee70729ec5cd759d43b4f4")
	check("HS with SHA-384", handshakeSecret(crypto.SHA384, fill(6, 48)), "b794d6d2b1d0b93a4f167d463633c3da9b4984c13102197e4a95acf39b5ff432244333f2d4ffbf37ff6805f62a320cf9")
	check("PSK with SHA-384", psk(VersionTLS13, sha384, fill(5, 32)), "4bc84541c600e55ae2702e723b7621e5ec56150e2f3f4e67041e7cdf96bf4b74b49d64e6119a7889c53d4933c0b01a4d")
}

// TestHQRTScenarios holds Go to the outcomes that the HQRT-* cases ask of the shim.
func TestHQRTScenarios(t *testing.T) {
	credential := rsaCredential(t)
	for _, scenario := range hqrtScenarios() {
		for _, variant := range hqrtVariants {
			s, ok := scenario.in(variant, goIsBoth)
			if !ok {
				continue
			}
			t.Run(s.name, func(t *testing.T) {
				client, server := newHQRTPlayer(true, variant.protocol), newHQRTPlayer(false, variant.protocol)
				for i := range s.connections {
					if err := playConnection(s, i, client, server, credential); err != nil {
						t.Fatalf("connection %d: %v", i+1, err)
					}
				}
			})
		}
	}
}

// TestHQRTWrongOutcomesFail is the control: the judge must notice each fault.
func TestHQRTWrongOutcomesFail(t *testing.T) {
	credential := rsaCredential(t)
	play := func(server hqrtParty, want hqrtOutcome) error {
		s, _ := chain("control", hqrtConnection{server: server, want: want}).in(hqrtVariants[0], goIsBoth)
		return playConnection(s, 0, newHQRTPlayer(true, tls), newHQRTPlayer(false, tls), credential)
	}
	truncating := withBugs(HQRTBugs{ServerHelloBody: []byte{1}})
	if err := errors.Join(play(hqrtParty{}, fullKEM), play(truncating, misbehaviour(alertDecodeError))); err != nil {
		t.Fatal(err)
	}
	for name, err := range map[string]error{
		"mode":        play(hqrtParty{}, fullPQ),
		"group":       play(hqrtParty{}, fullKEM.on(CurveP256MLKEM768)),
		"hello":       play(hqrtParty{}, fullKEM.fromCompact()),
		"retry":       play(hqrtParty{}, fullKEM.afterRetry()),
		"resumption":  play(hqrtParty{}, rekeyed.issuing(2, 2)),
		"ciphertexts": play(hqrtParty{}, fullKEM.issuing(2, 1)),
		"budget":      play(hqrtParty{}, fullKEM.keeping(31, eightHours)),
		"early data":  play(hqrtParty{}, fullKEM.with(earlyRefused)),
		"abort":       play(hqrtParty{}, misbehaviour(alertDecodeError)),
		"alert":       play(truncating, misbehaviour(alertIllegalParameter)),
		"success":     play(truncating, fullKEM),
	} {
		if err == nil {
			t.Errorf("a wrong %s went unnoticed", name)
		}
	}
}

// A switch that no scenario throws would only look like coverage.
func TestHQRTEveryBugMeetsTheShim(t *testing.T) {
	used := make(map[string]bool)
	for _, scenario := range hqrtScenarios() {
		for _, pairing := range []hqrtPairing{shimIsClient, shimIsServer} {
			if s, ok := scenario.in(hqrtVariants[0], pairing); ok {
				for _, connection := range s.connections {
					if bugs := connection.party(pairing == shimIsServer).bugs; bugs != nil {
						for field, value := range reflect.ValueOf(*bugs).Fields() {
							used[field.Name] = used[field.Name] || !value.IsZero()
						}
					}
				}
			}
		}
	}
	for field := range reflect.TypeFor[HQRTBugs]().Fields() {
		if !used[field.Name] {
			t.Errorf("no scenario uses HQRTBugs.%s", field.Name)
		}
	}
}

func rsaCredential(t *testing.T) *Credential {
	key, err := loadPEMKey(rsa2048KeyPEM)
	if err != nil {
		t.Fatal(err)
	}
	return selfSigned(t, key.(crypto.Signer))
}

func selfSigned(t *testing.T, key crypto.Signer) *Credential {
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{CommonName: hqrtHostName},
		DNSNames:     []string{hqrtHostName},
		NotBefore:    hqrtEpoch,
		NotAfter:     hqrtEpoch.AddDate(1, 0, 0),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	return &Credential{Certificate: [][]byte{der}, PrivateKey: key}
}

// playConnection runs connection i over loopback, and judges both sides.
func playConnection(s hqrtScenario, i int, client, server *hqrtPlayer, credential *Credential) error {
	connection := s.connections[i]
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	clientEnd, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return err
	}
	serverEnd, err := listener.Accept()
	if err != nil {
		return errors.Join(err, clientEnd.Close())
	}

	var clientErr, serverErr error
	var both sync.WaitGroup
	both.Go(func() { clientErr = client.runConnection(client.begin(connection, Config{}), clientEnd) })
	both.Go(func() {
		serverErr = server.runConnection(server.begin(connection, Config{Credential: credential}), serverEnd)
	})
	both.Wait()

	switch abort := connection.want.abort; {
	case abort == nil:
		err = errors.Join(clientErr, serverErr)
	case abort.byClient:
		err = client.judgeOwnAbort(abort, clientErr)
	default:
		err = server.judgeOwnAbort(abort, serverErr)
	}
	err = errors.Join(err, client.judge(s, i), server.judge(s, i))
	client.end(connection)
	server.end(connection)
	return err
}

// runConnection makes a handshake, and has the server echo one message.
func (p *hqrtPlayer) runConnection(config *Config, socket net.Conn) error {
	tap := &tappedConn{Conn: socket}
	defer tap.finish()
	var transport net.Conn = &timeoutConn{tap, *idleTimeout}
	switch p.protocol {
	case tls:
		if !p.isClient {
			expectChangeCipherSpecLate(config)
		}
	case dtls:
		transport = newPacketAdaptor(transport)
		if p.isClient {
			// Upstream's server cannot read an ACK of its tickets.
			config.Bugs.ACKFlightDTLS = func(*DTLSController, []DTLSMessage, []DTLSMessage, []DTLSRecordNumberInfo) {}
		}
	case quic:
		config.Bugs.MockQUICTransport = newMockQUICTransport(transport)
		transport = config.Bugs.MockQUICTransport
	}
	conn := &Conn{conn: transport, config: config, isClient: p.isClient, isDTLS: p.protocol == dtls}
	conn.init()

	message := []byte("ping")
	if p.isClient {
		if _, err := conn.Write(message); err != nil {
			return err
		}
	}
	received := make([]byte, len(message))
	if _, err := io.ReadFull(conn, received); err != nil {
		return err
	}
	if !bytes.Equal(received, message) {
		return fmt.Errorf("received %q, wanted %q", received, message)
	}
	if p.isClient {
		return nil
	}
	_, err := conn.Write(received)
	return err
}

// expectChangeCipherSpecLate suits upstream's server to upstream's client, which
// sends the record before early data, and after a second ClientHello.
func expectChangeCipherSpecLate(config *Config) {
	observe := config.Bugs.ObserveHandshakeMessage
	var first clientHelloMsg
	config.Bugs.ObserveHandshakeMessage = func(c *Conn, sent bool, raw []byte) {
		observe(c, sent, raw)
		switch {
		case raw[0] == typeClientHello && first.raw == nil:
			first.unmarshal(raw)
		case raw[0] == typeClientHello:
			c.expectTLS13ChangeCipherSpec = true
		case isRetryRequest(raw):
			c.expectTLS13ChangeCipherSpec = first.hasEarlyData
		}
	}
}
