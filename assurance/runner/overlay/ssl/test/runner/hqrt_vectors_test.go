// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

package runner

import (
	"bytes"
	"crypto"
	"crypto/ed25519"
	"encoding/hex"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
)

var (
	vectorsPath  = flag.String("hqrt-vectors", "", "The location of test-vectors.json.")
	writeVectors = flag.Bool("write-hqrt-vectors", false, "If true, rewrites test-vectors.json.")
)

var vectorNotes = []string{
	"Test vectors for HQRT version 1, as specified in protocol.md. Byte strings are in hex. Every key here is public.",
	"Each chain has three connections. Each offers the first ticket of the one before it. The time is in POSIX seconds.",
	"client.mlkem_seed is d followed by z for ML-KEM.KeyGen_internal, and each mlkem_message is m for ML-KEM.Encaps_internal (FIPS 203).",
	"An ecdh_private_key is 32 bytes as in RFC 7748 for X25519, and a big-endian scalar for a NIST curve.",
	"messages has every handshake message in order, with the 4-byte header that the transcript hash takes, in DTLS too. Records are left out.",
	"In secrets, ss_c, ss_q and hikm are those of H6, and the other names are those of RFC 8446, section 7.1.",
	"tickets follows the NewSessionTicket messages, with ss_T, the HRMS and the PSK of each. The layout of a ticket itself is not that of H15.",
	"The server signs with the Ed25519 key whose seed is server_signing_key.",
}

type hexBytes []byte

func (b hexBytes) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, b), nil }

func (b *hexBytes) UnmarshalText(text []byte) (err error) {
	*b, err = hex.AppendDecode(nil, text)
	return err
}

type namedBytes = map[string]hexBytes

type vectorFile struct {
	Notes            []string      `json:"notes"`
	ServerSigningKey hexBytes      `json:"server_signing_key"`
	Chains           []vectorChain `json:"chains"`
}

type vectorChain struct {
	Transport   string             `json:"transport"`
	CipherSuite string             `json:"cipher_suite"`
	Group       string             `json:"group"`
	Connections []vectorConnection `json:"connections"`
}

type vectorConnection struct {
	Name     string          `json:"name"`
	Time     int64           `json:"time"`
	Mode     string          `json:"mode"`
	Client   namedBytes      `json:"client"`
	Server   namedBytes      `json:"server"`
	Messages []vectorMessage `json:"messages"`
	Secrets  namedBytes      `json:"secrets"`
	Tickets  []namedBytes    `json:"tickets"`
}

type vectorMessage struct {
	From  string   `json:"from"`
	Type  string   `json:"type"`
	Bytes hexBytes `json:"bytes"`
}

var vectorSuites = map[string]uint16{
	"TLS_AES_128_GCM_SHA256": TLS_AES_128_GCM_SHA256,
	"TLS_AES_256_GCM_SHA384": TLS_AES_256_GCM_SHA384,
}

func requireVectors(t *testing.T) {
	if *vectorsPath == "" {
		t.Skip("-hqrt-vectors is not set")
	}
}

func TestHQRTVectorsAreCurrent(t *testing.T) {
	requireVectors(t)
	seed := bytes.Repeat([]byte{0x5e}, ed25519.SeedSize)
	credential := selfSigned(t, ed25519.NewKeyFromSeed(seed))
	file := vectorFile{vectorNotes, seed, []vectorChain{
		recordChain(t, tls, "TLS_AES_128_GCM_SHA256", CurveX25519MLKEM768, credential),
		recordChain(t, dtls, "TLS_AES_128_GCM_SHA256", CurveX25519MLKEM768, credential),
		recordChain(t, tls, "TLS_AES_256_GCM_SHA384", CurveP384MLKEM1024, credential),
	}}
	made, err := json.MarshalIndent(file, "", "  ")
	made = append(made, '\n')
	if err == nil && *writeVectors {
		err = os.WriteFile(*vectorsPath, made, 0o644)
	}
	published, readErr := os.ReadFile(*vectorsPath)
	if err = errors.Join(err, readErr); err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(made, published) {
		t.Errorf("%s differs from what Go makes; assurance/runner/run --write-vectors rewrites it", *vectorsPath)
	}
}

func recordChain(t *testing.T, protocol protocol, suite string, group CurveID, credential *Credential) vectorChain {
	// Each side has a stream of its own, and a list of the values for each name.
	var traces [2]map[string][]hexBytes
	party := func(side int) hqrtParty {
		random := &deterministicRand{numCalls: uint64(side)<<48 | uint64(protocol)<<40 | uint64(group)<<16}
		return hqrtParty{groups: []CurveID{group, CurveX25519}, shares: []CurveID{group}, edit: func(c *Config) {
			traces[side] = make(map[string][]hexBytes)
			c.HQRT.Trace = func(name string, value []byte) { traces[side][name] = append(traces[side][name], value) }
			c.Rand, c.MinVersion, c.CipherSuites = random, VersionTLS13, c.CipherSuites[:1]
			c.VerifySignatureAlgorithms = []signatureAlgorithm{signatureEd25519}
			c.Bugs.NoOCSPStapling, c.Bugs.NoSignedCertificateTimestamps = true, true
		}}
	}
	clientParty, serverParty := party(0), party(1)
	next := func(wait int, want hqrtOutcome) hqrtConnection {
		return hqrtConnection{client: clientParty, server: serverParty, suite: vectorSuites[suite], wait: wait, want: want}
	}
	s := chain("vectors",
		next(0, fullKEM.on(group)),
		next(60, inherited(31, eightHours-60).with(earlyAccepted)),
		next(eightHours, rekeyed.on(group).with(earlyAccepted)))

	result := vectorChain{Transport: protocol.String(), CipherSuite: suite}
	for _, hybrid := range hybridNames {
		if hybrid.id == group {
			result.Group = hybrid.name
		}
	}
	client, server := newHQRTPlayer(true, protocol), newHQRTPlayer(false, protocol)
	var psk []byte
	for i, name := range []string{"full handshake", "compact resumption with early data", "rekey with early data"} {
		if err := playConnection(s, i, client, server, credential); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		// take removes the first value of each name, if there is one.
		take := func(side int, names ...string) namedBytes {
			values := make(namedBytes)
			for _, name := range names {
				if list := traces[side][name]; len(list) > 0 {
					values[name], traces[side][name] = list[0], list[1:]
				}
			}
			return values
		}
		connection := vectorConnection{
			Name:    name,
			Time:    client.now.Unix(),
			Mode:    s.connections[i].want.mode.String(),
			Client:  take(0, "ecdh_private_key", "mlkem_seed"),
			Server:  take(1, "ecdh_private_key", "mlkem_message"),
			Secrets: take(0, "ss_c", "ss_q", "hikm"),
		}
		for _, message := range client.messages {
			from := map[bool]string{true: "client", false: "server"}[message.fromClient]
			connection.Messages = append(connection.Messages, vectorMessage{from, messageTypeToString(message.raw[0]), message.raw})
			if message.raw[0] == typeNewSessionTicket {
				ticket := newSessionTicketMsg{vers: client.conn.vers}
				ticket.unmarshal(message.raw)
				values := take(1, "mlkem_message", "ss_t", "hrms", "psk")
				values["ticket_nonce"] = ticket.ticketNonce
				connection.Tickets = append(connection.Tickets, values)
			}
		}
		if err := addStandardSecrets(connection.Secrets, psk, client); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		psk = connection.Tickets[0]["psk"]
		result.Connections = append(result.Connections, connection)
	}
	return result
}

// addStandardSecrets derives the secrets of RFC 8446 from the messages, and
// checks them against both Finished messages and the connection's RMS.
func addStandardSecrets(secrets namedBytes, psk []byte, client *hqrtPlayer) error {
	schedule := newFinishedHash(client.conn.vers, client.conn.cipherSuite.hash())
	derive := func(name string, label []byte) { secrets[name] = schedule.deriveSecret(label) }
	advance := func(name string, input []byte) {
		schedule.nextSecret()
		schedule.addEntropy(input)
		secrets[name] = schedule.secret
	}
	if psk == nil {
		schedule.addEntropy(schedule.zeroSecret())
	} else {
		schedule.addEntropy(psk)
		secrets["psk"] = psk
		derive("binder_key", resumptionPSKBinderLabel)
	}
	secrets["early_secret"] = schedule.secret

	for _, message := range client.messages {
		if message.raw[0] == typeFinished {
			want := schedule.serverSum(secrets["server_handshake_traffic_secret"])
			if message.fromClient {
				want = schedule.clientSum(secrets["client_handshake_traffic_secret"])
			}
			if !bytes.Equal(message.raw[4:], want) {
				return errors.New("the secrets do not give the Finished message")
			}
		}
		schedule.Write(message.raw)
		switch typ := message.raw[0]; {
		case typ == typeClientHello && psk != nil:
			derive("client_early_traffic_secret", earlyTrafficLabel)
			derive("early_exporter_master_secret", earlyExporterLabel)
		case typ == typeServerHello:
			input := secrets["hikm"]
			if input == nil {
				input = secrets["ss_c"]
			}
			advance("handshake_secret", input)
			derive("client_handshake_traffic_secret", clientHandshakeTrafficLabel)
			derive("server_handshake_traffic_secret", serverHandshakeTrafficLabel)
		case typ == typeFinished && !message.fromClient:
			advance("master_secret", schedule.zeroSecret())
			derive("client_application_traffic_secret_0", clientApplicationTrafficLabel)
			derive("server_application_traffic_secret_0", serverApplicationTrafficLabel)
			derive("exporter_master_secret", exporterLabel)
		case typ == typeFinished:
			derive("resumption_master_secret", resumptionLabel)
		}
	}
	if !bytes.Equal(secrets["resumption_master_secret"], client.conn.resumptionSecret) {
		return errors.New("the secrets do not give the connection's RMS")
	}
	return nil
}

// TestHQRTVectorsInLibssl has libssl derive H6's secrets from the published inputs.
func TestHQRTVectorsInLibssl(t *testing.T) {
	requireVectors(t)
	var file vectorFile
	published, err := os.ReadFile(*vectorsPath)
	if err = errors.Join(err, json.Unmarshal(published, &file)); err != nil || len(file.Chains) == 0 {
		t.Fatalf("no vectors: %v", err)
	}
	for _, chain := range file.Chains {
		for _, connection := range chain.Connections {
			for i, ticket := range connection.Tickets {
				name := fmt.Sprintf("%s, %s, %s, ticket %d", chain.Transport, chain.Group, connection.Name, i)
				got := scheduleInLibssl(t, chain, connection, ticket)
				want := namedBytes{"hrms": ticket["hrms"], "psk": ticket["psk"]}
				// The hook has room for 32 bytes of ss_c, and P-384 gives 48.
				if secrets := connection.Secrets; connection.Mode == "kem" && len(secrets["ss_c"]) == 32 {
					want["hikm"], want["handshake_secret"] = secrets["hikm"], secrets["handshake_secret"]
				}
				for secret := range want {
					if !bytes.Equal(got[secret], want[secret]) {
						t.Errorf("%s: libssl's %s is %x, wanted %x", name, secret, got[secret], want[secret])
					}
				}
			}
		}
	}
}

// scheduleInLibssl passes `Schedule` of boringssl-patches/src/test_hooks.rs
// through the shim.
func scheduleInLibssl(t *testing.T, chain vectorChain, connection vectorConnection, ticket namedBytes) namedBytes {
	field := func(value []byte, size int) []byte { return slices.Concat(value, make([]byte, size))[:size] }
	secrets, hashSize := connection.Secrets, len(ticket["psk"])
	room := crypto.SHA384.Size()
	inputs := slices.Concat(
		field(secrets["psk"], room), connection.Messages[0].Bytes[6:38],
		field(secrets["ss_c"], 32), field(secrets["ss_q"], 32), field(secrets["resumption_master_secret"], room),
		field(ticket["ss_t"], 32), ticket["ticket_nonce"], []byte{byte(min(len(ticket["ss_t"]), 1))})
	outputs := []string{"hikm", "handshake_secret", "hrms", "psk"}
	schedule := field(inputs, len(inputs)+len(outputs)*room)

	flags := []string{
		"-hqrt", "key-schedule," + base64FlagValue(schedule),
		"-hqrt", fmt.Sprint("suite,", vectorSuites[chain.CipherSuite]),
	}
	if chain.Transport == dtls.String() {
		flags = append(flags, "-dtls")
	}
	filled, err := exec.Command(*shimPath, flags...).Output()
	if err != nil || len(filled) != len(schedule) {
		t.Fatalf("the shim gave %d bytes: %v", len(filled), err)
	}
	results := make(namedBytes)
	for i, name := range outputs {
		results[name] = filled[len(inputs)+i*room:][:hashSize]
	}
	return results
}
