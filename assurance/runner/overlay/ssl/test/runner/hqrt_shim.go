// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

package runner

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"time"
)

// errAbortedAsWanted is the only way for a case that expects an abort to pass.
var errAbortedAsWanted = errors.New("hqrt: the last connection was aborted as wanted")

func addHQRTTests() {
	for _, scenario := range hqrtScenarios() {
		for _, variant := range hqrtVariants {
			for pairing, shimRole := range []testType{shimIsClient: clientTest, shimIsServer: serverTest} {
				if s, ok := scenario.in(variant, hqrtPairing(pairing)); ok {
					testCases = append(testCases, s.testCase(variant.protocol, shimRole))
				}
			}
		}
	}
}

func (s hqrtScenario) testCase(protocol protocol, shimRole testType) testCase {
	test := testCase{
		testType:             shimRole,
		protocol:             protocol,
		name:                 "HQRT-" + s.name + "-" + shimRole.String(),
		flags:                []string{"-resume-count", strconv.Itoa(len(s.connections) - 1)},
		exchanges:            s.playAgainstShim,
		skipHints:            true,
		skipVersionNameCheck: true,
	}
	for i := range s.connections {
		flags := shimFlags{prefix: "-on-connection-" + strconv.Itoa(i+1)}
		flags.configure(s, i, protocol, shimRole == clientTest)
		flags.expect(s, i, protocol, shimRole == clientTest)
		test.flags = append(test.flags, flags.list...)
	}
	if s.connections[len(s.connections)-1].want.abort != nil {
		test.shouldFail = true
		test.expectedError = fmt.Sprintf("Connection %d failed.", len(s.connections))
		test.expectedLocalError = errAbortedAsWanted.Error()
	}
	return test
}

func (s hqrtScenario) playAgainstShim(test *testCase, shim *shimProcess, transcripts *[][]byte) error {
	player := newHQRTPlayer(test.testType == serverTest, test.protocol)
	for i, connection := range s.connections {
		config := player.begin(connection, test.config)
		exchange := *test
		exchange.expectResumeRejected = !connection.want.resumed
		exchange.expectations.echAccepted = connection.ech == echAccepted
		if player.isClient && connection.want.early == earlyAccepted && connection.reply != replyNever {
			// Upstream's DTLS client wants the ACK of its Finished to come next.
			if reply := expectedReply(hqrtEarlyData); test.protocol == dtls && connection.reply == replyAtOnce {
				config.Bugs.ExpectHalfRTTData = [][]byte{reply}
			} else {
				exchange.resumeShimPrefix = string(reply)
			}
		}

		conn, err := shim.accept()
		if err != nil {
			return err
		}
		tap := &tappedConn{Conn: conn}
		if connection.path != nil {
			tap.path = connection.path()
		}
		err = doExchange(&exchange, config, tap, i > 0, transcripts, i)
		tap.finish()

		if abort := connection.want.abort; abort != nil && abort.byClient == player.isClient {
			err = player.judgeOwnAbort(abort, err)
		} else if abort != nil {
			err = judgeShimAbort(connection, test.protocol, tap.received, err)
		}
		if err = errors.Join(err, player.judge(s, i)); err != nil {
			return fmt.Errorf("connection %d: %w", i+1, err)
		}
		if connection.want.abort != nil {
			return errAbortedAsWanted
		}
		player.end(connection)
	}
	return nil
}

// judgeShimAbort looks for the shim's alert on the wire. Go decrypts it, or else
// it is in the clear because the shim refused the hello that had the keys.
func judgeShimAbort(connection hqrtConnection, protocol protocol, received []byte, err error) error {
	want := connection.want.abort
	if got, ok := alertIn(err, "remote error"); ok {
		if got != want.alert {
			return fmt.Errorf("the shim sent the alert %q, wanted %q", got, want.alert)
		}
		return nil
	}
	if n := len(received); err != nil && n >= 2 && received[n-2] == alertLevelError && alert(received[n-1]) == want.alert {
		return nil
	}
	// Go lacks the keys for these alerts: early keys that it did not take, or
	// those on which the sides disagree. The shim's own report is still checked.
	if err != nil && want.byClient && (connection.want.early.isSent() && protocol != quic || want.alert == alertBadRecordMAC) {
		return nil
	}
	return fmt.Errorf("the shim had to send the alert %q, but Go ended with the error %v", want.alert, err)
}

// tappedConn keeps all that the shim sends, even after Go has given up.
type tappedConn struct {
	net.Conn
	received []byte
	path     datagramPath
}

func (t *tappedConn) Read(b []byte) (int, error) {
	n, err := t.Conn.Read(b)
	t.received = append(t.received, b[:n]...)
	return n, err
}

func (t *tappedConn) Write(b []byte) (int, error) {
	if t.path == nil {
		return t.Conn.Write(b)
	}
	_, err := t.Conn.Write(slices.Concat(t.path(slices.Clone(b))...))
	return len(b), err
}

func (t *tappedConn) Close() error { return nil }

func (t *tappedConn) finish() {
	if half, ok := t.Conn.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		t.SetReadDeadline(time.Now().Add(*idleTimeout))
		io.Copy(io.Discard, t)
	}
	t.Conn.Close()
}
