"""The load entry's ill-mannered clients, until the input ends: rude_clients.py SOCKET CONNECTIONS SESSIONS UID..."""

import json
import resource
import select
import socket
import sys

from harness import INTERFACE, Connection

EVERYTHING = {"target": {"all": True}}
GET_INFO = "org.varlink.service.GetInfo"


def message(method, **parameters):
    return json.dumps({"method": method, "parameters": parameters}).encode() + b"\0"


class Crowd:
    def __init__(self, path):
        self.path = path
        self.connections = {}
        self.floods = {}
        self.poller = select.epoll()
        self.replies = 0

    def connect(self, uid):
        connection = Connection(self.path, uid)
        self.connections[connection.socket.fileno()] = connection
        return connection

    def drive(self, connection, flood=b"", reads=True):
        connection.socket.setblocking(False)
        self.floods[connection.socket.fileno()] = bytearray(100 * flood)
        self.poller.register(connection.socket, (select.EPOLLIN if reads else 0) | (select.EPOLLOUT if flood else 0))

    def add_session(self, uid, number):
        """A third are read, a third are never read, and a third have their buffers asked for without end."""
        connection = self.connect(uid)
        if number % 3 == 2:
            session = connection.call("CreateSession", buffer={"sizeBytes": 1 << 20}, **EVERYTHING)["session"]
            connection.call("StartSession", session=session)
            return lambda: self.drive(connection, message(f"{INTERFACE}.OpenBuffer", session=session, cpu=0))
        next(connection.stream("Record", **EVERYTHING))
        return lambda: self.drive(connection, reads=number % 3 == 0)

    def add_other(self, uid, number):
        """Of every ten, three flood and read, two flood and never read, and five stall in the middle of a call."""
        floods = [message(GET_INFO), message("io.perfmond.sources.ListEvents"),
                  message(f"{INTERFACE}.Stacks", **EVERYTHING), message(GET_INFO), message(f"{INTERFACE}.ListSessions")]
        connection, kind = self.connect(uid), number % 10
        if kind < len(floods):
            self.drive(connection, floods[kind], reads=kind < 3)
        else:
            connection.socket.sendall(message(GET_INFO)[:20])

    def serve(self, fd, events):
        peer, flood = self.connections[fd].socket, self.floods[fd]
        if events & select.EPOLLHUP:
            sys.exit("the daemon closed a connection")
        if events & select.EPOLLIN:
            self.replies += peer.recv(1 << 20).count(0)
        if events & select.EPOLLOUT:
            sent = peer.send(flood, socket.MSG_DONTWAIT)
            flood[:] = flood[sent:] + flood[:sent]

    def run(self):
        self.poller.register(0, select.EPOLLIN)
        while True:
            for fd, events in self.poller.poll():
                if fd == 0:
                    return
                self.serve(fd, events)


def main():
    connections, sessions, *uids = map(int, sys.argv[2:])
    resource.setrlimit(resource.RLIMIT_NOFILE, 2 * resource.getrlimit(resource.RLIMIT_NOFILE)[1:])
    crowd = Crowd(sys.argv[1])
    for begin in [crowd.add_session(uids[number % len(uids)], number) for number in range(sessions)]:
        begin()
    for number in range(connections - sessions):
        crowd.add_other(uids[number // 10 % len(uids)], number)
    print(json.dumps({"connections": len(crowd.connections)}), flush=True)
    crowd.run()
    print(json.dumps({"replies": crowd.replies}), flush=True)


if __name__ == "__main__":
    main()
