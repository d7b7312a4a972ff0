// GnuTLS refuses early data if the client gives its ticket a greater age than the server does.
// Clients that count in whole seconds, as Go's and BoringSSL's do, can be up to a second over. So
// GnuTLS's clock is set back by a second while it issues a ticket, and while it notes the time
// before which it trusts none.

#include <gnutls/gnutls.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static time_t seconds_back;

// Takes the place of the C library's, for GnuTLS too.
int clock_gettime(clockid_t clock, struct timespec *now) {
    int status = (int)syscall(SYS_clock_gettime, clock, now);
    if (status == 0 && clock == CLOCK_REALTIME) {
        now->tv_sec -= seconds_back;
    }
    return status;
}

int __real_gnutls_anti_replay_init(gnutls_anti_replay_t *record);
int __real_gnutls_session_ticket_send(gnutls_session_t session, unsigned count, unsigned flags);

int __wrap_gnutls_anti_replay_init(gnutls_anti_replay_t *record) {
    seconds_back = 1;
    int status = __real_gnutls_anti_replay_init(record);
    seconds_back = 0;
    return status;
}

int __wrap_gnutls_session_ticket_send(gnutls_session_t session, unsigned count, unsigned flags) {
    seconds_back = 1;
    int status = __real_gnutls_session_ticket_send(session, count, flags);
    seconds_back = 0;
    return status;
}
