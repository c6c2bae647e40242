# Over- and undersampling, six ways. The counts in the comments are those of the published study,
# whose dataset had one common class and two rare ones.
arms:
  - baseline                                      # 1000:100:100
  - {name: cut-to-rare-sum, cut_to: rare-sum}     #  200:100:100
  - {name: cut-to-smallest, cut_to: smallest}     #  100:100:100
  - {name: rare-x5, target: rare=5x}              # 1000:500:500
  - {name: rare-x6, target: rare=6x}              # 1000:600:600
  - {name: raised-to-largest, target: max}        # 1000:1000:1000
headline: [rare-x5, baseline]
seeds: 3
