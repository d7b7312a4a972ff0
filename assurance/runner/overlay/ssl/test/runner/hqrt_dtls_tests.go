// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

package runner

// A datagramPath turns each datagram of a Go client into those that arrive.
type datagramPath func(datagram []byte) [][]byte

// These are the first bytes of DTLS 1.3 records in epochs 1 and 2.
const (
	earlyRecord     = 0x2d
	handshakeRecord = 0x2e
)

// recordStart is the first byte of a datagram in packetAdaptor's framing.
func recordStart(datagram []byte) byte { return datagram[5] }

// delayingEarlyRecords lets the client's Finished overtake them.
func delayingEarlyRecords() datagramPath {
	var held [][]byte
	return func(datagram []byte) [][]byte {
		arriving := [][]byte{datagram}
		switch recordStart(datagram) {
		case earlyRecord:
			held, arriving = append(held, datagram), nil
		case handshakeRecord:
			held, arriving = nil, append(arriving, held...)
		}
		return arriving
	}
}

func copyingEarlyRecords() datagramPath {
	return func(datagram []byte) [][]byte {
		if recordStart(datagram) == earlyRecord {
			return [][]byte{datagram, datagram}
		}
		return [][]byte{datagram}
	}
}

// earlyReply says when the shim's echo of accepted early data comes.
type earlyReply int

const (
	replyAtOnce earlyReply = iota
	replyAfterHandshake
	replyNever
)

// These follow the specification's section on DTLS. The shim echoes what it
// reads, so a record that it delivers twice, or too late, spoils the next reply.
// Go's server needs its records in order, and so plays no part. A record that
// comes before its hello is for libssl's caller to hold.
func hqrtDatagramScenarios() []hqrtScenario {
	var all []hqrtScenario
	add := func(name string, connection hqrtConnection) {
		connection.want = firstHop.with(earlyAccepted)
		all = append(all, chain("EarlyRecord-"+name, getHQRTTicket, connection).playedBy(shimIsServer).over(dtls).withoutCookie())
	}
	add("Copied", hqrtConnection{path: copyingEarlyRecords})
	add("AfterFinished", hqrtConnection{path: delayingEarlyRecords, reply: replyAfterHandshake})
	add("FourSecondsAfterFinished", hqrtConnection{path: delayingEarlyRecords, serverIdle: 4, reply: replyAfterHandshake})
	add("SixSecondsAfterFinished", hqrtConnection{path: delayingEarlyRecords, serverIdle: 6, reply: replyNever})
	return all
}
