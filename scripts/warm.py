import socket
import sys

from care_eval.runner.forking import WarmProcess

if __name__ == "__main__":
    WarmProcess(socket.socket(fileno=int(sys.argv[1]))).serve()
