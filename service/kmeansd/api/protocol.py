"""HTTP/1.1 for callers that would rather speak HTTP/2, as Java's HttpClient and `curl --http2` do."""

from httptools import HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class UpgradeDecliningProtocol(HttpToolsProtocol):
    """uvicorn's parser drops the body of a request that offers an upgrade, so it is parsed again without the offer."""

    def data_received(self, data: bytes) -> None:
        while True:
            try:
                return super().data_received(data)
            except HttpParserUpgrade as offer:
                data = self._head_without_offer() + data[offer.args[0] :]
                self.parser = HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn sets up its own

    def _should_upgrade(self) -> bool:
        """Keeps uvicorn from starting on the request. The parser also stops at CONNECT, which offers nothing."""
        return any(name == b"upgrade" for name, _ in self.headers)

    def handle_websocket_upgrade(self) -> None:
        raise  # uvicorn calls this while it handles the parser's exception

    def _head_without_offer(self) -> bytes:
        start = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join(
            [start, *(b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"), b"\r\n"]
        )
