"""The bridge to TVM: graphs to and from Relax, and TVM's own C for other operators."""
