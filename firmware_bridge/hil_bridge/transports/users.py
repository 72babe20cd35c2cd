"""Which user is at the other end of a loopback connection. Only Linux tells."""

import os
import socket
import struct
import sys

# From linux/netlink.h, linux/sock_diag.h and linux/inet_diag.h.
_SOCK_DIAG, _BY_FAMILY, _REQUEST, _ESTABLISHED, _NO_COOKIE = 4, 20, 1, 1, -1
_ASK = struct.Struct("=IHH8x BB2xI 36s4xq")  # nlmsghdr, inet_diag_req_v2 and its inet_diag_sockid
_ANSWER = struct.Struct("=4xH10x xB62xI")  # nlmsghdr's type; inet_diag_msg's state and uid


def own_users() -> set[int]:
    """This user and root; for a rig under sudo, the user who started it."""
    user, starter = os.geteuid(), os.environ.get("SUDO_UID", "")
    return {0, int(starter) if user == 0 and starter.isdecimal() else user}


def peer_user(descriptor: int) -> int | None:
    """None if the peer has hung up. /proc/net/tcp would tell too, but takes 5 ms to read."""
    if sys.platform != "linux":
        return None
    try:
        with socket.socket(fileno=os.dup(descriptor)) as ours:
            family, far, near = ours.family, ours.getpeername(), ours.getsockname()
        hosts = (socket.inet_pton(family, end[0]) for end in (far, near))
        ends = struct.pack("!HH16s16s", far[1], near[1], *hosts)
        what = family, socket.IPPROTO_TCP, 1 << _ESTABLISHED, ends, _NO_COOKIE
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG) as kernel:
            kernel.send(_ASK.pack(_ASK.size, _BY_FAMILY, _REQUEST, *what))
            kind, state, user = _ANSWER.unpack_from(kernel.recv(1024, socket.MSG_DONTWAIT))
    except (OSError, ValueError, TypeError):  # the number is closed, or names another file by now
        return None
    # A socket that is closing is said to be root's.
    return int(user) if (kind, state) == (_BY_FAMILY, _ESTABLISHED) else None


def can_tell_users() -> bool:
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname(), timeout=1.0) as client,
    ):
        return peer_user(client.fileno()) is not None
