"""Puts TLS in front of the lab's MinIO, and prints its port.

Its argument is a file with the certificate and the key.
"""

import asyncio
import ssl
import sys


async def pipe(reader, writer):
    while block := await reader.read(1 << 16):
        writer.write(block)
        await writer.drain()
    writer.close()


async def relay(reader, writer):
    from_minio, to_minio = await asyncio.open_connection("hub", 9000)
    await asyncio.gather(pipe(reader, to_minio), pipe(from_minio, writer), return_exceptions=True)


async def serve():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[1])
    server = await asyncio.start_server(relay, "hub", 0, ssl=context)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(serve())
